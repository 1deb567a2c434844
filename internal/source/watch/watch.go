//go:build linux

// Package watch follows threads through /proc, and says which have used enough
// CPU time to be due a sample. It serves the samplers that have no timer of the
// kernel's, and it never touches a target.
package watch

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/live"
)

// A Process is one that a Watcher follows.
type Process struct {
	PID     int
	Threads map[int]*Thread
	// Unsampled is the CPU time of ended threads that no sample stands for.
	Unsampled time.Duration

	// active has the threads that ran lately. The others are read only when the
	// process has used more CPU time than these explain.
	active    map[int]*Thread
	explained time.Duration
}

// A Watcher is not safe for concurrent use.
type Watcher struct {
	// Period is the CPU time that a sample should stand for.
	Period time.Duration
	// Adopts, if set, says whether to follow a new process.
	Adopts func(parent int) bool
	// MostAwaited is how many threads may be Awaited at one time.
	MostAwaited int
	// ThreadEnded is told of each thread that is no longer followed, and then
	// ProcessEnded of their process.
	ThreadEnded  func(*Thread)
	ProcessEnded func(*Process)

	Processes map[int]*Process
	births    births
	awaited   int
}

// New returns a Watcher of nothing, which will see every task that starts from now on.
func New(period time.Duration) *Watcher {
	w := &Watcher{Period: period, Processes: map[int]*Process{}}
	w.births.open()
	return w
}

// Close ends every process that is followed, in the Watcher's eyes.
func (w *Watcher) Close() {
	for pid := range w.Processes {
		w.Remove(pid)
	}
	w.births.close()
}

// Add follows a process. CPU time that it has used so far does not count.
func (w *Watcher) Add(pid int) {
	if w.Processes[pid] == nil {
		w.listThreads(w.addProcess(pid), false)
	}
}

func (w *Watcher) addProcess(pid int) *Process {
	p := &Process{PID: pid, Threads: map[int]*Thread{}, active: map[int]*Thread{}}
	w.Processes[pid] = p
	return p
}

func (w *Watcher) listThreads(p *Process, newborn bool) {
	tids, _ := live.Threads(p.PID)
	for _, tid := range tids {
		w.addThread(p, tid, newborn)
	}
}

func (w *Watcher) addThread(p *Process, tid int, newborn bool) {
	if p.Threads[tid] != nil {
		return
	}
	now := live.Now()
	t := &Thread{TID: tid, Process: p, lastActive: now, paidAt: now}
	p.Threads[tid], p.active[tid] = t, t
	if !newborn {
		t.refresh()
		t.paid, t.counted = t.cpu, t.cpu
	} else if t.Look() == Running && t.cpu < w.Period {
		// It also stands for the threads that start and end between two polls.
		t.paid = t.cpu - time.Duration(float64(w.Period)*w.births.cpuShare)
	}
}

// Remove stops following a process. The files of a Busy thread stay open until Release.
func (w *Watcher) Remove(pid int) {
	if p := w.Processes[pid]; p != nil {
		for _, t := range p.Threads {
			w.removeThread(t)
		}
		delete(w.Processes, pid)
		w.ProcessEnded(p)
	}
}

func (w *Watcher) removeThread(t *Thread) {
	delete(t.Process.Threads, t.TID)
	delete(t.Process.active, t.TID)
	if !t.Busy {
		w.ThreadEnded(t)
		t.close()
	}
}

// Release takes back a Busy thread, and reports whether it is still followed.
func (w *Watcher) Release(t *Thread) bool {
	if t.Awaited {
		t.Awaited, w.awaited = false, w.awaited-1
	}
	if t.Busy = false; t.Process.Threads[t.TID] != t {
		t.close()
		return false
	}
	return true
}

// Poll finds new tasks and ended ones, and brings the threads' times up to date.
func (w *Watcher) Poll(now time.Duration) {
	w.findNewTasks()
	for _, p := range w.Processes {
		w.poll(p, now)
	}
}

func (w *Watcher) poll(p *Process, now time.Duration) {
	const cpuClock, staysActive = 2, 250 * time.Millisecond
	var clock unix.Timespec
	clockErr := unix.ClockGettime(int32(^p.PID<<3|cpuClock), &clock)
	used := time.Duration(clock.Nano())
	refresh := func(threads map[int]*Thread) {
		for _, t := range threads {
			if t.Busy {
				continue
			}
			switch before := t.usage; {
			case !t.refresh():
				w.removeThread(t)
			case t.usage != before:
				t.lastActive, p.active[t.TID] = now, t
			case now-t.lastActive > staysActive && t.state != Running && !w.isOverdue(t):
				delete(p.active, t.TID)
			}
			p.explained, t.counted = p.explained+t.cpu-t.counted, t.cpu
		}
	}
	if refresh(p.active); used > p.explained || clockErr != nil {
		refresh(p.Threads)
		p.explained = max(p.explained, used)
	}
	if len(p.Threads) == 0 {
		w.Remove(p.PID)
	}
}

// Due calls take for each thread that is running, and has run since the last poll
// or is owed a sample, and for those that are Awaited. So each is taken about as often as it has a CPU.
func (w *Watcher) Due(now time.Duration, take func(*Thread)) {
	for _, p := range w.Processes {
		for _, t := range p.active {
			if t.Busy || now < t.NotBefore || t.Dormant() {
				continue
			}
			// The time of a thread that keeps its CPU is updated only at the kernel's ticks.
			if t.lastActive >= now || t.eager || t.Owed() >= w.Period {
				t.eager = false
				if state := t.Look(); state == Running || state == Waking && w.awaits(t) {
					take(t)
				}
			}
		}
	}
}

// isOverdue reports whether a thread has used much time, and has never been sampled. One
// that is not active is seen to have run only when its burst is over.
func (w *Watcher) isOverdue(t *Thread) bool { return !t.everPaid && t.Owed() >= 4*w.Period }

// awaits reports whether a thread that has been woken should be watched until it
// runs. Among hundreds that run briefly, polls alone would never find some.
func (w *Watcher) awaits(t *Thread) bool {
	if t.Awaited = w.awaited < w.MostAwaited && w.isOverdue(t); t.Awaited {
		w.awaited++
	}
	return t.Awaited
}

// Arrears returns the weight to add to the last sample of a thread that has ended.
// That is what it is owed, and for a short one, what the threads of its process
// that were never found running have used.
func (w *Watcher) Arrears(t *Thread, sampled bool) time.Duration {
	const short = 16 // periods
	p := t.Process
	switch {
	case !sampled:
		p.Unsampled += t.Owed()
		return 0
	case t.cpu < short*w.Period:
		owed := t.Owed() + p.Unsampled
		p.Unsampled = 0
		return owed
	}
	return t.Owed()
}

// Pace returns when to poll next, after a poll that was due at one time and took
// so long. It keeps polling to a tenth of a CPU, however many threads there are.
func (w *Watcher) Pace(due, took time.Duration) time.Duration {
	return max(due+w.Period, live.Now()+min(9*took, 10*w.Period))
}
