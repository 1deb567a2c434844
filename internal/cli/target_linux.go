package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/source/perf"
)

// The statuses that a shell gives.
const (
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignalled = 128 // plus the signal
)

// A target is the command that is being recorded.
type target struct {
	cmd    *exec.Cmd
	exited chan struct{}
	// abandoned gets the second signal.
	abandoned chan syscall.Signal
}

func newTarget(command []string) (*target, error) {
	cmd, err := newCommand(command)
	return &target{cmd, make(chan struct{}), make(chan syscall.Signal, 1)}, err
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

func (t *target) started() bool { return t.cmd.Process != nil }

// start runs the command. The sampler is stopped when the command ends or at
// the first signal, which the command gets too. A later signal calls hurry.
func (t *target) start(sampler *perf.Sampler, hurry func()) error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	if err := sampler.Start(t.cmd); err != nil {
		return cannotRun(t.cmd.Args[0], err)
	}
	go func() {
		_ = t.cmd.Wait()
		sampler.Stop()
		close(t.exited)
	}()
	go func() {
		select {
		case first := <-signals:
			sampler.Stop()
			t.forward(first)
		case <-t.exited:
			time.Sleep(sameKeystroke)
			for len(signals) > 0 {
				<-signals
			}
		}
		second, _ := (<-signals).(syscall.Signal)
		hurry()
		t.forward(second)
		t.abandoned <- second
	}()
	return nil
}

// sameKeystroke is how long after killing the command a Ctrl-C can reach us.
const sameKeystroke = 100 * time.Millisecond

// forward passes a signal on, unless the terminal has sent it to both already.
func (t *target) forward(sig os.Signal) {
	if sig != syscall.SIGINT && sig != syscall.SIGQUIT || !inForeground() {
		_ = t.cmd.Process.Signal(sig)
	}
}

// inForeground reports whether this process has the attention of its terminal.
func inForeground() bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	group, err := unix.IoctlGetUint32(int(tty.Fd()), unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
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
	if status, _ := t.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return statusSignalled + int(status.Signal())
	}
	return t.cmd.ProcessState.ExitCode()
}
