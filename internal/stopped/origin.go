package stopped

import (
	"errors"
	"os"
	"time"

	"github.com/unspool/unspool/internal/rootfs"
	"github.com/unspool/unspool/internal/vm"
)

// A Recorded is the vm.Origin of a process whose time is not known: one in a core, or in an emulator.
type Recorded struct {
	Files *Files
	// Process and User are its pid and its owner. At is when its core was written, or zero.
	Process, User int
	At            time.Time
}

// PID implements vm.Origin. gdb writes the number that it sees itself.
func (r Recorded) PID() (int, bool) { return r.Process, false }

// Time implements vm.Origin.
func (Recorded) Time(uint64, bool) (time.Duration, bool) { return 0, false }

// Open implements vm.Origin.
func (r Recorded) Open(path string) (vm.File, error) {
	disk, vouched, err := rootfs.OpenWritten(r.Files.sysroot, path)
	if err != nil {
		return vm.File{}, err
	}
	file := vm.File{File: disk, Later: !r.At.IsZero() && rootfs.Modified(disk).After(r.At)}
	if !vouched && !rootfs.BelongsTo(disk, r.User, os.Geteuid()) {
		file.Doubt = errors.New("it belongs to another user; if it is the right one, pass --sysroot /")
	}
	return file, nil
}
