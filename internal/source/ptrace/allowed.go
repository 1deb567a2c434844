//go:build linux

package ptrace

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/live"
)

// Allowed returns why a process may not be sampled, or with zero why no child may.
func Allowed(pid int) error {
	const noSuchThread = 1<<31 - 1
	if err := request(unix.PTRACE_SEIZE, noSuchThread, 0, 0); !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("ptrace is denied (%w), probably by a seccomp filter; in a container, allow that system call or add CAP_SYS_PTRACE", errors.Unwrap(err))
	}
	yama := live.Setting("yama/ptrace_scope")
	if pid != 0 {
		// Opening this takes the same permission as attaching.
		if memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid)); !errors.Is(err, os.ErrPermission) {
			_ = memory.Close()
			return nil
		}
	} else if yama < 2 || yama == 2 && os.Geteuid() == 0 {
		return nil
	}
	if yama > 0 {
		return fmt.Errorf("ptrace is denied, as kernel.yama.ptrace_scope is %d; run as root, or run: sudo sysctl kernel.yama.ptrace_scope=0", yama)
	}
	return fmt.Errorf("attaching to process %d is denied: it is another user's, or has changed its privileges; run as root, or with CAP_SYS_PTRACE", pid)
}
