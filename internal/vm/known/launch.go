package known

import (
	"os/exec"

	"github.com/unspool/unspool/internal/vm/dart"
)

// Prepare adds to a command what its runtime needs in order to name its code. It returns
// what removes the files which that leaves, and may be called more than once.
func Prepare(cmd *exec.Cmd, dartInlines bool) (clean func(), err error) {
	return dart.Prepare(cmd, dartInlines)
}
