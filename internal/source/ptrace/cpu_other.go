//go:build linux && !amd64

package ptrace

// CanHide is set where a thread cannot tell that it was stopped. Here, by the time
// of the stop, the kernel has forgotten which call it cut short.
const CanHide = false

type call struct{ made, blocked, newborn bool }

func hideInterruption(int) call { return call{} }

func (*tracee) unfinished(*call) func() bool { return nil }

func (*call) schedules() bool { return false }

func keepsItsDeadline(uint64) bool { return false }

// setBreakpoint fails, so that the stepper steps to the address instead.
func setBreakpoint(int, uint64) bool { return false }
