package source

import (
	"errors"

	"github.com/unspool/unspool/unwind"
)

// ErrExited says that a program which was being stepped has ended.
var ErrExited = errors.New("the program has ended")

// A Stepper runs one thread an instruction at a time.
type Stepper interface {
	// Step runs one instruction, or delivers a signal and says so.
	Step() (signalled bool, err error)
	// RunTo runs until the thread is at addr, which has any Thumb bit set.
	RunTo(addr uint64) error
	// Registers sets the pc and the registers of a snapshot.
	Registers(into *unwind.Snapshot) error
	// Read fills as much of p as it can, and returns how much that was.
	Read(addr uint64, p []byte) int
	// Auxv returns the program's auxiliary vector.
	Auxv() ([]byte, error)
	// Close ends the program.
	Close()
}
