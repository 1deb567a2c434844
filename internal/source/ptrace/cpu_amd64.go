//go:build linux

package ptrace

import "golang.org/x/sys/unix"

// CanHide is set where a thread cannot tell that it was stopped.
const CanHide = true

// The results with which the kernel marks a call that it will restart.
const (
	firstRestart         = 512 // ERESTARTSYS
	restartUnlessHandled = 514 // ERESTARTNOHAND
	lastRestart          = 516 // ERESTART_RESTARTBLOCK
)

func isInterruption(result uint64) bool {
	return -result == uint64(unix.EINTR) || firstRestart <= -result && -result <= lastRestart
}

// A call is the system call that a stopped thread is on its way out of, if any.
type call struct {
	regs unix.PtraceRegs
	// made is set if there is one, and blocked if that was waiting.
	made, blocked bool
	// newborn is set for a thread that has yet to run its first instruction.
	newborn bool
}

// hideInterruption restarts a call such as epoll_wait, which a stop makes fail
// with EINTR. If a real signal is pending, it still does.
func hideInterruption(tid int) (c call) {
	c.made = unix.PtraceGetRegs(tid, &c.regs) == nil && int64(c.regs.Orig_rax) >= 0
	c.blocked = c.made && isInterruption(c.regs.Rax)
	c.newborn = c.regs.Rax == 0 && (c.regs.Orig_rax == unix.SYS_CLONE || c.regs.Orig_rax == unix.SYS_CLONE3)
	if c.made && -c.regs.Rax == uint64(unix.EINTR) && c.regs.Orig_rax != unix.SYS_CLOSE {
		c.regs.Rax = 1<<64 - restartUnlessHandled
		_ = unix.PtraceSetRegs(tid, &c.regs)
	}
	return c
}

// schedules reports whether the call is one that hands the CPU to another thread.
func (c *call) schedules() bool {
	return keepsItsDeadline(c.regs.Orig_rax) || c.regs.Orig_rax == unix.SYS_SCHED_YIELD || c.regs.Orig_rax == unix.SYS_TGKILL
}

// unfinished returns what completes a call that the stop cut short, or nil. That
// reports whether the thread is still there.
func (t *tracee) unfinished(c *call) func() bool {
	rest := remainder(t.tid, &c.regs)
	if rest == nil {
		return nil
	}
	return func() bool { return t.finish(rest) }
}

// keepsItsDeadline reports whether a thread that sleeps in a call can be stopped
// there without any effect.
func keepsItsDeadline(number uint64) bool {
	switch number {
	case unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_POLL, unix.SYS_PPOLL, unix.SYS_PSELECT6, unix.SYS_WAIT4, unix.SYS_WAITID:
		return true
	}
	return false
}

// setBreakpoint stops one thread at addr, or with zero at nothing. It uses a
// debug register, so that the code and all other threads stay as they are.
func setBreakpoint(tid int, addr uint64) bool {
	const debugRegs, control = 848, 7 * 8 // offsets in struct user
	enable := uintptr(min(addr, 1))
	return request(unix.PTRACE_POKEUSR, tid, debugRegs, uintptr(addr)) == nil && request(unix.PTRACE_POKEUSR, tid, debugRegs+control, enable) == nil
}
