package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/sampler"
)

// The statuses that a shell gives.
const (
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignalled = 128 // plus the signal
)

// A target is what is being recorded: a command, or processes that were running.
type target struct {
	cmd    *exec.Cmd // may be nil
	pids   []int
	exited chan struct{}
	// abandoned gets the second signal.
	abandoned chan syscall.Signal
}

func newTarget(command []string, pids []int) (t *target, err error) {
	t = &target{pids: pids, exited: make(chan struct{}), abandoned: make(chan syscall.Signal, 1)}
	if len(command) > 0 {
		t.cmd, err = newCommand(command)
	}
	return t, err
}

// newCommand finds a command as a shell does. It shares this process's streams.
func newCommand(command []string) (*exec.Cmd, error) {
	path, err := exec.LookPath(command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // the user put "." in PATH
		return nil, cannotRun(command[0], err)
	}
	return &exec.Cmd{Path: path, Args: command, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}, nil
}

func cannotRun(name string, err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	status := statusCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		status = statusNotFound
	}
	return exitError{status, fmt.Errorf("cannot run %s: %w", name, err)}
}

func (t *target) started() bool { return t.cmd != nil && t.cmd.Process != nil }

// start runs the command, if there is one. The sampler is stopped when the target
// ends or at the first signal, which a command gets too. A later signal calls hurry.
func (t *target) start(s *sampler.Sampler, hurry func()) error {
	signals := endingSignals()
	pids := t.pids
	if t.cmd != nil {
		name := t.cmd.Args[0]
		if err := s.Start(t.cmd); errors.As(err, new(*fs.PathError)) {
			return cannotRun(name, err)
		} else if err != nil {
			t.cmd = nil
			return err
		}
		pids = []int{t.cmd.Process.Pid}
	}
	leaveSession()
	go func() {
		for _, pid := range pids {
			live.AwaitExit(pid)
		}
		if t.cmd != nil {
			_ = t.cmd.Wait()
		}
		if len(pids) > 0 {
			s.Stop()
			close(t.exited)
		}
	}()
	go func() {
		select {
		case first := <-signals:
			s.Stop()
			t.forward(first)
		case <-t.exited:
		}
		time.Sleep(sameKeystroke)
		for len(signals) > 0 {
			<-signals
		}
		second, _ := (<-signals).(syscall.Signal)
		hurry()
		t.forward(second)
		t.abandoned <- second
	}()
	return nil
}

// sameKeystroke is how far apart one signal can reach the command, this process,
// and this process again through its front.
const sameKeystroke = 100 * time.Millisecond

// forward passes a signal on, unless the terminal has sent it to both already.
func (t *target) forward(sig os.Signal) {
	if t.cmd != nil && (sig != syscall.SIGINT && sig != syscall.SIGQUIT || !inForeground()) {
		_ = t.cmd.Process.Signal(sig)
	}
}

// wait returns the command's status, or that of a signal which ended the wait.
func (t *target) wait() int {
	reminder := time.AfterFunc(time.Second, func() {
		warn(fmt.Sprintf("waiting for %s to exit; interrupt to leave it running", t.cmd.Args[0]))
	})
	defer reminder.Stop()
	select {
	case <-t.exited:
	case sig := <-t.abandoned:
		select {
		case <-t.exited:
		case <-time.After(sameKeystroke):
			return statusSignalled + int(sig)
		}
	}
	return statusOf(t.cmd.ProcessState)
}

func statusOf(state *os.ProcessState) int {
	if status, _ := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return statusSignalled + int(status.Signal())
	}
	return state.ExitCode()
}
