//go:build linux

package ptrace

import (
	"errors"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/live"
)

// A tracee is the one thread that the calling thread is attached to. It is
// attached only for one sample, so between samples its signals, job control and
// setuid programs work as if there were no tracer.
type tracee struct {
	tid int
	// signal is one that it was about to get, and must not lose.
	signal unix.Signal
}

// A stop is why a tracee is not running.
type stop int

const (
	ended stop = iota
	interrupted
	inSyscall // at its entry or its exit
	signalled
	otherwise // by job control, or at its exec or exit
)

func seize(tid int) (*tracee, error) {
	// A first thread that ends before the others would never be reported, without
	// a stop at its exit.
	const options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACEEXIT
	if err := request(unix.PTRACE_SEIZE, tid, 0, options); err != nil {
		return nil, err
	}
	_ = request(unix.PTRACE_INTERRUPT, tid, 0, 0)
	return &tracee{tid: tid}, nil
}

// childInfo is the part of a siginfo_t that waitid fills.
type childInfo struct {
	// The order of the first three fields depends on the architecture.
	_           [3]int32
	_           [unsafe.Sizeof(uintptr(0)) - 4]byte
	pid, _, why int32
	_           [104]byte
}

func (c *childInfo) siginfo() *unix.Siginfo { return (*unix.Siginfo)(unsafe.Pointer(c)) }

// awaitAwake is for a tracee that is on another CPU. It will stop within
// microseconds, and going to sleep would keep it waiting for longer than that.
func (t *tracee) awaitAwake() stop {
	const patience = 30 * time.Microsecond
	var info childInfo
	for began := live.Now(); info.pid == 0 && live.Now()-began < patience; {
		_ = unix.Waitid(unix.P_ALL, 0, info.siginfo(), anyTracee|unix.WNOWAIT|unix.WNOHANG, nil)
	}
	return t.await()
}

const anyTracee = unix.WEXITED | unix.WALL | unix.WNOTHREAD

// await waits for any tracee, as exec can change a thread's id. It leaves the stop
// unconsumed, so the kernel would pass a signal on even if this process died now.
func (t *tracee) await() stop {
	const trapped = 4 // CLD_TRAPPED
	var info childInfo
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_ALL, 0, info.siginfo(), anyTracee|unix.WNOWAIT, nil)
	}
	if err != nil {
		return ended
	}
	switch t.tid, t.signal = int(info.pid), 0; {
	case info.siginfo().Code != trapped:
		t.collect()
		return ended
	case info.why == int32(unix.SIGTRAP)|unix.PTRACE_EVENT_STOP<<8:
		return interrupted
	case info.why == int32(unix.SIGTRAP)|0x80:
		return inSyscall
	case info.why>>8 == 0:
		t.signal = unix.Signal(info.why)
		return signalled
	}
	return otherwise
}

// command is the child that this process waits for elsewhere.
var command atomic.Int64

// Spare keeps the samplers from collecting the exit status of a child.
func Spare(pid int) { command.Store(int64(pid)) }

// collect takes a dead tracee out of the way of the next await. Its parent is told
// only then.
func (t *tracee) collect() {
	if int64(t.tid) != command.Load() {
		_ = unix.Waitid(unix.P_PID, t.tid, new(unix.Siginfo), anyTracee, nil)
	}
	for int64(t.tid) == command.Load() && live.StatusOf(t.tid) != "" {
		time.Sleep(time.Millisecond)
	}
}

// release lets the thread go on as it was, which may be stopped by job control.
func (t *tracee) release() {
	// This fails only if the thread has been killed, and it stops once more then.
	for request(unix.PTRACE_DETACH, t.tid, 0, uintptr(t.signal)) != nil && t.await() != ended {
		continue
	}
}

// SignalUnlessWaiting sends a signal to a running thread, at a moment when that
// cannot make a system call fail or end early, and reports whether it did. The
// caller must be on a thread that has no children.
func SignalUnlessWaiting(pid, tid int, signal unix.Signal) bool {
	if !CanHide || Allowed(0) != nil {
		return unix.Tgkill(pid, tid, signal) == nil
	}
	target, err := seize(tid)
	if err != nil {
		return false
	}
	why := target.await()
	if why == ended {
		return false
	}
	c := hideInterruption(target.tid)
	finish := target.unfinished(&c)
	sent := why == interrupted && !c.blocked && finish == nil && unix.Tgkill(pid, tid, signal) == nil
	if finish == nil || finish() {
		target.release()
	}
	return sent
}

// ignores reports whether the thread's signal would have done nothing, not even
// woken it, had there been no tracer.
func (t *tracee) ignores() bool {
	const byDefault = 1<<(unix.SIGCHLD-1) | 1<<(unix.SIGURG-1) | 1<<(unix.SIGWINCH-1) | 1<<(unix.SIGCONT-1)
	s := live.StatusOf(t.tid)
	return (s.Signals("SigIgn")|byDefault&^s.Signals("SigCgt"))>>(t.signal-1)&1 != 0
}

func (t *tracee) hasSignalPending() bool {
	s := live.StatusOf(t.tid)
	return (s.Signals("SigPnd")|s.Signals("ShdPnd"))&^s.Signals("SigBlk") != 0
}
