package cli

import (
	"cmp"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/unspool/unspool/internal/live"
)

// A recording runs as two processes. The one that the user started is only a front,
// which passes on signals and the exit status. If that is killed or stopped, the
// other still lets every target go on unharmed: it may be finishing a write for
// one, or hold an emulator's debugger connection.
type front struct {
	// The front never writes to link, which ends when it does. A byte that is
	// written the other way is the status for it to exit with.
	link *os.File
}

// frontLink names the variable that has the descriptor of the link.
const frontLink = "UNSPOOL_FRONT_LINK"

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
	// Whichever numbers are free, as the command inherits all other descriptors.
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	syscall.CloseOnExec(ends[0])
	signals := endingSignals()
	cmd := &exec.Cmd{
		// A name of its own keeps it out of the way of "pkill unspool".
		Path: "/proc/self/exe", Args: append([]string{"recorder"}, os.Args[1:]...), Env: append(os.Environ(), frontLink+"="+strconv.Itoa(ends[1])),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}
	if err := cmp.Or(cmd.Start(), syscall.Close(ends[1])); err != nil {
		return err
	}
	go func() {
		for sig := range signals {
			_ = cmd.Process.Signal(sig)
		}
	}()
	link, status := os.NewFile(uintptr(ends[0]), "link"), []byte{0}
	defer link.Close()
	if n, _ := link.Read(status); n == 1 {
		return exitError{status: int(status[0])}
	}
	_ = cmd.Wait()
	return exitError{status: statusOf(cmd.ProcessState)}
}

// findFront returns nil if this process has none.
func findFront() *front {
	fd, err := strconv.Atoi(os.Getenv(frontLink))
	if err != nil {
		return nil
	}
	_ = os.Unsetenv(frontLink)
	_ = os.WriteFile("/proc/self/comm", []byte("recorder"), 0)
	syscall.CloseOnExec(fd)
	return &front{os.NewFile(uintptr(fd), "link")}
}

func (f *front) awaitEnd() { _, _ = f.link.Read([]byte{0}) }

// dismiss lets the user go on, while this process stays for a target's sake.
func (f *front) dismiss(status int) {
	_, _, _ = os.Stdin.Close(), os.Stdout.Close(), os.Stderr.Close()
	_, _ = f.link.Write([]byte{byte(status)})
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
