//go:build linux && !amd64

package ptrace

// hideInterruption cannot help here: the result has replaced the first argument.
func hideInterruption(int) {}

// setBreakpoint fails, so that the stepper steps to the address instead.
func setBreakpoint(int, uint64) bool { return false }
