//go:build linux

package ptrace

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/unwind"
)

// A Stepper is a source.Stepper of a command's first thread. Its other threads
// and its children run freely.
type Stepper struct {
	PID    int
	exited bool
}

// Start starts a command, stopped at its first instruction.
func Start(cmd *exec.Cmd) (*Stepper, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	if err := cmd.Start(); errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("ptrace is denied (%w); in a container, allow that system call", err)
	} else if err != nil {
		return nil, err
	}
	s := &Stepper{PID: cmd.Process.Pid}
	_, err := wait(s.PID)
	if err == nil {
		err = unix.PtraceSetOptions(s.PID, unix.PTRACE_O_EXITKILL|unix.PTRACE_O_TRACEEXEC)
	}
	return s, err
}

// Close kills the command, unless it has ended.
func (s *Stepper) Close() {
	if !s.exited {
		_ = unix.Kill(s.PID, unix.SIGKILL)
		_, _ = wait(s.PID)
	}
}

// Registers implements source.Stepper.
func (s *Stepper) Registers(into *unwind.Snapshot) error { return Registers(s.PID, into) }

// Read implements source.Stepper.
func (s *Stepper) Read(addr uint64, p []byte) int { return live.Read(s.PID, addr, p) }

// Auxv implements source.Stepper.
func (s *Stepper) Auxv() ([]byte, error) { return os.ReadFile(fmt.Sprintf("/proc/%d/auxv", s.PID)) }

// Step implements source.Stepper.
func (s *Stepper) Step() (signalled bool, err error) { return s.resume(unix.PTRACE_SINGLESTEP) }

func (s *Stepper) resume(how int) (signalled bool, err error) {
	var signal unix.Signal
	for {
		if err := request(how, s.PID, 0, uintptr(signal)); err != nil {
			return false, err
		}
		status, err := wait(s.PID)
		switch {
		case err != nil:
			return false, err
		case !status.Stopped():
			s.exited = true
			return false, source.ErrExited
		case status.TrapCause() == unix.PTRACE_EVENT_EXEC:
			return false, errors.New("the command started another program; check that one directly")
		case status.StopSignal() == unix.SIGTRAP:
			return signalled, nil
		}
		signal, signalled = status.StopSignal(), true
	}
}

// RunTo implements source.Stepper.
func (s *Stepper) RunTo(addr uint64) error {
	how := unix.PTRACE_SINGLESTEP
	if setBreakpoint(s.PID, addr) {
		how = unix.PTRACE_CONT
		defer setBreakpoint(s.PID, 0)
	}
	var at unwind.Snapshot
	for {
		if err := s.Registers(&at); err != nil || at.PC == addr {
			return err
		}
		if _, err := s.resume(how); err != nil {
			return err
		}
	}
}
