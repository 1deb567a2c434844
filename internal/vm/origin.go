package vm

import (
	"os"
	"time"
)

// An Origin is where a Target runs, or ran: the files that it wrote there, and the clock.
type Origin interface {
	// PID returns the number that the process knows itself by. Unless it is sure,
	// that may be the one of an outer namespace.
	PID() (pid int, sure bool)
	// Open opens a file that the process has written.
	Open(path string) (File, error)
	// Time converts a time that the process has read to the clock of Samples, if
	// that can be done. It is of CLOCK_MONOTONIC, or else the processor's counter.
	Time(stamp uint64, inCycles bool) (time.Duration, bool)
}

// A File is one that a process may have written.
type File struct {
	*os.File
	// Doubt, if set, says why it may be another's.
	Doubt error
	// Later is set if the process is not running now, and the file may tell of times
	// after the Samples.
	Later bool
}
