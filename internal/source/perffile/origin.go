package perffile

import (
	"errors"
	"math"
	"os"
	"time"

	"github.com/unspool/unspool/internal/rootfs"
	"github.com/unspool/unspool/internal/vm"
)

// An origin is the vm.Origin of a recorded process.
type origin struct {
	*host
	pid int
}

func (h *host) Origin(pid int) vm.Origin { return origin{h, pid} }

func (o origin) PID() (int, bool) { return o.pid, false }

func (o origin) Open(path string) (vm.File, error) {
	disk, vouched, err := rootfs.OpenWritten(o.sysroot, path)
	file := vm.File{File: disk, Later: true}
	if err == nil && !vouched {
		if reason := o.doubt(disk); reason != "" {
			file.Doubt = errors.New(reason + "; if it is the right one, pass --sysroot /")
		}
	}
	return file, err
}

func (o origin) doubt(disk *os.File) string {
	const slack = time.Second
	f := o.facts
	switch here, _ := os.Hostname(); {
	case f.hostname != "" && f.hostname != here:
		return "the recording is of another machine"
	case !rootfs.BelongsTo(disk, os.Geteuid(), f.owner):
		return "it belongs to another user"
	case !f.ended.IsZero() && created(disk).After(f.ended.Add(slack)):
		return "it was made after the recording"
	case o.launched[o.pid] && rootfs.Modified(disk).Add(slack).Before(f.start()):
		return "it is older than the process"
	}
	return ""
}

// start returns when the recording began, or the zero Time. A copy of the file
// was written in less time than its events span.
func (f *facts) start() time.Time {
	switch {
	case f.wallClock != 0:
		return time.Unix(0, f.wallClock)
	case f.ended.Sub(f.began) > max(f.span, 100*time.Millisecond):
		return f.began
	}
	return time.Time{}
}

// A cycleClock turns the processor's counter into the time of events.
type cycleClock struct{ shift, multiplier, zero uint64 }

func (o origin) Time(stamp uint64, inCycles bool) (time.Duration, bool) {
	const clockMonotonic = 1
	e, c := o.facts.events[0], o.facts.cycles
	if !inCycles {
		// No machine has been up for as long as the wall clock has counted.
		return time.Duration(stamp), e.flags&flagUsesClockID != 0 && e.clock == clockMonotonic && stamp < math.MaxInt64/8
	}
	// The equation is that of time_zero, in linux/perf_event.h.
	whole, part := stamp>>c.shift, stamp&(1<<c.shift-1)
	return time.Duration(c.zero + whole*c.multiplier + part*c.multiplier>>c.shift), e.flags&flagUsesClockID == 0 && c.multiplier != 0
}
