//go:build linux

package watch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/live"
)

// A Thread is one that a Watcher follows.
type Thread struct {
	TID     int
	Process *Process
	// Name and OnCPU are as of the last Look.
	Name  string
	OnCPU bool
	// MayBeWaking is set if it was not on a CPU then, and had slept since it was last seen on one.
	MayBeWaking bool
	// Busy is set by a sampler while another goroutine has the Thread. The Watcher
	// then leaves it alone.
	Busy bool
	// Awaited is set from Due to Release for one that is Waking, and long overdue.
	Awaited bool
	// NotBefore is the earliest time of its next sample.
	NotBefore time.Duration

	files [len(fileNames)]int
	usage
	// paid is how much of its CPU time samples stand for, as of paidAt.
	paid, paidAt time.Duration
	everPaid     bool
	// eager is set while it runs all the time.
	eager      bool
	lastActive time.Duration
	// counted is the part of its CPU time that is in its process's explained.
	counted time.Duration

	state   State
	looked  usage
	yields  int // voluntary switches, at the last Look
	evicted int // and the others
	doubts  int
}

// usage changes whenever a thread has run.
type usage struct {
	cpu time.Duration
	// runs counts its turns on a CPU. It is zero if the kernel does not say.
	runs int
}

// A State is what a Look has found.
type State uint8

// The states.
const (
	// Running is on a CPU, or was taken off one.
	Running State = iota + 1
	// Waking has been woken, and has yet to run. It is still in a system call.
	Waking
	Asleep
	Gone
)

// A File is one in a thread's directory of /proc.
type File int

// The files. Those that are read for each sample are kept open.
const (
	schedstat File = iota
	status
	stat
	Syscall
)

var fileNames = [...]string{"schedstat", "status", "stat", "syscall"}

// Read returns a file in buffer, or nothing.
func (t *Thread) Read(f File, buffer []byte) []byte {
	if t.files[f] == 0 {
		t.files[f], _ = unix.Open(fmt.Sprintf("/proc/%d/task/%d/%s", t.Process.PID, t.TID, fileNames[f]), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	n, _ := unix.Pread(t.files[f], buffer, 0)
	return buffer[:max(n, 0)]
}

func (t *Thread) close() {
	for _, fd := range t.files {
		if fd > 0 {
			_ = unix.Close(fd)
		}
	}
}

// StatFields returns the live.StatFields of the thread.
func (t *Thread) StatFields() []string { return live.StatFields(t.Read(stat, make([]byte, 1024))) }

// refresh reads the thread's usage, and reports whether the thread is there.
func (t *Thread) refresh() bool {
	var buffer [96]byte
	if fields := bytes.Fields(t.Read(schedstat, buffer[:])); len(fields) == 3 && string(fields[2]) != "0" {
		cpu, _ := strconv.ParseInt(string(fields[0]), 10, 64)
		t.cpu = time.Duration(cpu)
		t.runs, _ = strconv.Atoi(string(fields[2]))
		return true
	}
	const userTime, systemTime, clockTick = 14, 15, 10 * time.Millisecond
	fields := t.StatFields()
	if fields != nil {
		user, _ := strconv.Atoi(fields[userTime])
		system, _ := strconv.Atoi(fields[systemTime])
		t.cpu = time.Duration(user+system) * clockTick
	}
	return fields != nil
}

// Dormant reports whether the thread was not running at the last Look, and has
// not run since.
func (t *Thread) Dormant() bool { return t.state > Running && t.usage == t.looked && t.runs != 0 }

// Look says what the thread is doing now.
func (t *Thread) Look() State {
	text := t.Read(status, make([]byte, 4096))
	s := live.Status(text)
	if s.Ended() || !t.refresh() {
		t.state = Gone
		return Gone
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(string(s), "Name:\t"), "\n")
	t.Name = nameEscapes.Replace(name)
	yields, evicted := s.Number("voluntary_ctxt_switches"), s.Number("nonvoluntary_ctxt_switches")
	switch t.OnCPU = t.runs > yields+evicted; {
	case !strings.HasPrefix(s.Field("State"), "R"):
		t.state = Asleep
	case t.OnCPU || t.runs == 0 || evicted != t.evicted:
		t.state = Running
	case yields != t.yields || t.state != Running:
		// Some kernels miscount runs, so one that keeps using CPU time is running.
		const patience = 4
		if t.state = Waking; t.cpu != t.looked.cpu {
			if t.doubts++; t.doubts%patience == 0 && t.runs < yields+evicted {
				t.state = Running
			}
		}
	}
	t.MayBeWaking = !t.OnCPU && (t.MayBeWaking || yields != t.yields)
	t.looked, t.yields, t.evicted = t.usage, yields, evicted
	return t.state
}

// AwaitRunning looks at a Waking thread until it is no longer that, or for long enough.
func (t *Thread) AwaitRunning() {
	const patience, longestPause = 250 * time.Millisecond, 600 * time.Microsecond
	for began := live.Now(); t.state == Waking && live.Now()-began < patience; {
		// Even pauses would always find a burst of work at the same point.
		pause := unix.NsecToTimespec(int64(rand.N(longestPause)))
		if _ = unix.Nanosleep(&pause, nil); !t.Unchanged() {
			t.Look()
		}
	}
}

// Stopped says that a sampler has stopped the thread, which to the kernel is a sleep.
func (t *Thread) Stopped() { t.yields, t.MayBeWaking = t.yields+1, false }

// Unchanged reports whether the thread has not run since the last Look.
func (t *Thread) Unchanged() bool { return t.refresh() && t.usage == t.looked }

var nameEscapes = strings.NewReplacer(`\n`, "\n", `\\`, `\`)

// Used returns the thread's CPU time.
func (t *Thread) Used() time.Duration { return t.cpu }

// Owed returns the CPU time that no sample stands for yet.
func (t *Thread) Owed() time.Duration { return max(0, t.cpu-t.paid) }

// PayWhole is Pay for the samples that would have fallen into a time in which none
// could be taken. What is left over goes to the next one, as it would have.
func (t *Thread) PayWhole(period time.Duration) time.Duration {
	t.refresh()
	owed := t.Owed().Truncate(period)
	t.paid += owed
	return owed
}

// Pay returns the weight of a sample that is taken now. The thread should be off
// its CPU, as only then is its time up to date.
func (t *Thread) Pay(now time.Duration) time.Duration {
	t.refresh()
	owed := t.Owed()
	t.eager = owed > (now-t.paidAt)*3/4
	t.paid, t.paidAt, t.everPaid = t.paid+owed, now, true
	return owed
}
