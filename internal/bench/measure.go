//go:build linux

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/live"
)

// A usage is what a command took, in seconds and megabytes.
type usage struct {
	wall, cpu, memory float64
	// childCPU is that of the processes which a recorder recorded.
	childCPU float64
}

func (u usage) String() string { return fmt.Sprintf("%.2f s, %.0f MB", u.wall, u.memory) }

// timed runs a command three times, each after prepare, and returns the median.
func (b *bench) timed(prepare, command string) usage {
	var runs [3]usage
	for i := range runs {
		u := &runs[i]
		b.Run(prepare)
		start := time.Now()
		b.Run("exec /usr/bin/time -o usage -f '%U %S %M' " + command + " >/dev/null")
		u.wall = time.Since(start).Seconds()
		var system float64
		_, err := fmt.Sscan(string(b.Read("usage")), &u.cpu, &system, &u.memory)
		b.check(err)
		u.cpu, u.memory = u.cpu+system, u.memory*1024/1e6
	}
	slices.SortFunc(runs[:], func(a, b usage) int { return cmp.Compare(a.wall, b.wall) })
	return runs[1]
}

// recorder measures a command apart from its children, which rusage cannot do. If
// it is the front of a recording, the process behind it counts too.
func (b *bench) recorder(command string) usage {
	var u usage
	cmd := b.Command("exec " + command)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	start := time.Now()
	b.check(cmd.Start())
	pids := []int{cmd.Process.Pid}
	if strings.HasPrefix(command, "./unspool record") {
		pids = append(pids, behindFront(pids[0]))
		b.check(cmd.Process.Signal(unix.SIGSTOP)) // so that it does not reap the other
	}
	for _, pid := range slices.Backward(pids) {
		var kilobytes float64
		for s := live.StatusOf(pid); !s.Ended() || s.Number("Threads") > 1; s = live.StatusOf(pid) {
			if pid == pids[len(pids)-1] {
				_, _ = fmt.Sscan(s.Field("VmHWM"), &kilobytes)
			} else { // the front's other pages are the program's, which both map
				_, _ = fmt.Sscan(s.Field("RssAnon"), &kilobytes)
				b.check(cmd.Process.Signal(unix.SIGCONT))
			}
			time.Sleep(20 * time.Millisecond)
		}
		// A process's CPU clock can be read until it is reaped.
		const cpuClockSched = 2
		var own unix.Timespec
		b.check(unix.ClockGettime(int32(^pid<<3|cpuClockSched), &own))
		u.cpu, u.memory = u.cpu+float64(own.Nano())/1e9, u.memory+kilobytes*1024/1e6
	}
	if err := cmd.Wait(); err != nil {
		b.Fatalf("%s: %v\n%s", command, err, &stderr)
	}
	u.wall = time.Since(start).Seconds()
	u.childCPU = (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds() - u.cpu
	return u
}

func behindFront(front int) int {
	for ; ; time.Sleep(time.Millisecond) {
		tids, _ := live.Threads(front)
		for _, tid := range tids {
			pid, _ := strconv.Atoi(strings.TrimSpace(live.ThreadFile(front, tid, "children")))
			if live.ThreadFile(pid, pid, "comm") == "recorder" {
				return pid
			}
		}
	}
}

// treeCPU returns the CPU time of a command and of the helpers that it does not
// wait for. It ends them all after a limit.
func (b *bench) treeCPU(command string, limit time.Duration) (seconds float64, finished bool) {
	b.check(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	cmd := b.Command("exec " + command)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	b.check(cmd.Start())
	group := cmd.Process.Pid
	deadline := time.AfterFunc(limit, func() { _ = unix.Kill(-group, unix.SIGKILL) })
	for {
		var used unix.Rusage
		var status unix.WaitStatus
		pid, err := unix.Wait4(-group, &status, 0, &used)
		if err != nil {
			return seconds, deadline.Stop()
		}
		if pid == group && status.Exited() && status.ExitStatus() != 0 {
			b.Fatalf("%s: status %d", command, status.ExitStatus())
		}
		seconds += float64(used.Utime.Nano()+used.Stime.Nano()) / 1e9
	}
}
