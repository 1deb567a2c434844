package dart

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/unspool/unspool/internal/format/perfmap"
)

const mapFlag = "--generate-perf-events-symbols"

// Prepare has a command that runs a program in Dart's JIT write a perf map. It returns
// what removes that again, which may be called more than once, or else nil.
func Prepare(cmd *exec.Cmd) (clean func()) {
	if !isSDK(cmd.Path) || !runsProgram(cmd.Args[1:]) {
		return nil
	}
	cmd.Args = slices.Insert(slices.Clone(cmd.Args), 1, mapFlag)
	return func() {
		if cmd.Process != nil {
			_ = os.Remove(perfmap.Path(cmd.Process.Pid))
		}
	}
}

// isSDK is false for an AOT runtime, even one that is called dart. That would refuse the
// flag, or pass it to the program.
func isSDK(path string) bool {
	path, err := filepath.EvalSymlinks(path)
	if name := filepath.Base(path); err != nil || name != "dart" && name != "dartvm" {
		return false
	}
	_, err = os.Stat(filepath.Join(filepath.Dir(path), "snapshots", "kernel-service.dart.snapshot"))
	return err == nil
}

// runsProgram is false for the SDK's tools, and if the user has decided about the map.
func runsProgram(args []string) bool {
	runs := false
	for _, arg := range args {
		switch {
		case strings.Contains(strings.ReplaceAll(arg, "_", "-"), mapFlag[2:]):
			return false
		case strings.HasPrefix(arg, "-"):
		case arg == "run" && !runs:
			runs = true
		default:
			return runs || strings.ContainsAny(arg, "./")
		}
	}
	return runs
}
