//go:build linux && amd64

package ptrace

import "golang.org/x/sys/unix"

// hideInterruption restarts a call such as epoll_wait, which a stop makes fail
// with EINTR. If a real signal is pending, it still does.
func hideInterruption(tid int) {
	const restartUnlessHandled = 514 // ERESTARTNOHAND
	var regs unix.PtraceRegs
	if unix.PtraceGetRegs(tid, &regs) == nil && int64(regs.Orig_rax) >= 0 && -regs.Rax == uint64(unix.EINTR) {
		regs.Rax = 1<<64 - restartUnlessHandled
		_ = unix.PtraceSetRegs(tid, &regs)
	}
}

// setBreakpoint stops one thread at addr, or with zero at nothing. It uses a
// debug register, so that the code and all other threads stay as they are.
func setBreakpoint(tid int, addr uint64) bool {
	const debugRegs, control = 848, 7 * 8 // offsets in struct user
	enable := uintptr(min(addr, 1))
	return request(unix.PTRACE_POKEUSR, tid, debugRegs, uintptr(addr)) == nil && request(unix.PTRACE_POKEUSR, tid, debugRegs+control, enable) == nil
}
