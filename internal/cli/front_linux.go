package cli

import (
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/unspool/unspool/internal/live"
)

// A recording runs as two processes. The one that the user started is only a front,
// which passes on signals and the exit status. If that is killed or stopped, the
// other still lets every target go on unharmed: it may be finishing a write for
// one, or hold an emulator's debugger connection.
const (
	behindFront = "UNSPOOL_BEHIND_FRONT"
	frontGone   = syscall.SIGPWR
)

// endingSignals returns a channel of the signals that end a recording.
func endingSignals() chan os.Signal {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// runAsFront runs this command line again, and waits for that.
func runAsFront() error {
	runtime.LockOSThread() // whose end the kernel takes for this process's
	signals := endingSignals()
	cmd := &exec.Cmd{
		// A name of its own keeps it out of the way of "pkill unspool".
		Path: "/proc/self/exe", Args: append([]string{"recorder"}, os.Args[1:]...), Env: append(os.Environ(), behindFront+"=1"),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Pdeathsig: frontGone},
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		for sig := range signals {
			_ = cmd.Process.Signal(sig)
		}
	}()
	_ = cmd.Wait()
	return exitError{status: statusOf(cmd.ProcessState)}
}

// watchFront returns nil if this process has no front, and else a channel that
// tells when the front has been killed.
func watchFront() <-chan os.Signal {
	if os.Getenv(behindFront) == "" {
		return nil
	}
	_ = os.Unsetenv(behindFront)
	_ = os.WriteFile("/proc/self/comm", []byte("recorder"), 0)
	gone := make(chan os.Signal, 1)
	signal.Notify(gone, frontGone)
	return gone
}

// leaveSession follows the start of the command, which stays in the front's. The
// terminal's signals then pass this process by. And where the scheduler groups by
// session, a target with hundreds of busy threads cannot starve it.
func leaveSession() { _, _ = syscall.Setsid() }

// inForeground reports whether the front has the attention of its terminal.
func inForeground() bool {
	const group, terminalsGroup = 5, 8
	front := os.Getppid()
	fields := live.StatFields([]byte(live.ThreadFile(front, front, "stat")))
	return fields != nil && fields[group] == fields[terminalsGroup]
}
