//go:build linux

package ptrace

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/watch"
)

// Options say what a Sampler samples.
type Options struct {
	Rate  int
	Scope live.Scope
	// Wall asks for every thread, whether it runs or not, by elapsed time.
	Wall bool
	// SamplesOnly makes the Sampler an aid to another source. It then takes only
	// the processes that Capture names, and sends no other events.
	SamplesOnly bool
	// UserOnly leaves out the samples that find a thread in a system call.
	UserOnly bool
}

// A Sampler stops a running thread each time that it has used a period of CPU
// time. The target cannot tell; see tracee and transfer.
type Sampler struct {
	options Options
	usual   capture.Recipe
	watcher *watch.Watcher
	sink    source.Sink
	lost    uint64

	processes map[*watch.Process]*process
	threads   map[*watch.Thread]*thread
	idle      []*taker
	takers    int
	done      chan *taker

	mu      sync.Mutex
	recipes map[int]capture.Recipe
	changed chan struct{}
	stop    chan struct{}
	// holding is read-locked for each thread that must not be left as it is.
	holding sync.RWMutex
	ending  bool
}

type thread struct {
	*watch.Thread
	pointer uint64
	name    string
	sampled bool
	// For Wall: its time is accounted for until this one, and the last sample had it asleep.
	until  time.Duration
	asleep bool
}

// maxTakers bounds the threads that are being stopped at one time.
const maxTakers = 1024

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

// NewSampler prepares to sample. If the Scope is a command, that is any child of
// this process.
func NewSampler(o Options) *Sampler {
	s := &Sampler{
		options: o, usual: capture.Stacks(live.Native, capture.UsualReach), watcher: watch.New(time.Second / time.Duration(o.Rate)),
		processes: map[*watch.Process]*process{}, threads: map[*watch.Thread]*thread{}, done: make(chan *taker, maxTakers),
		recipes: map[int]capture.Recipe{}, changed: make(chan struct{}, 1), stop: make(chan struct{}),
	}
	s.watcher.ThreadEnded, s.watcher.ProcessEnded = s.threadEnded, s.processEnded
	if !o.SamplesOnly && o.Scope.IsCommand() {
		// Or else a daemon would be lost when its parent ends, and Yama would protect it.
		_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	}
	if !o.SamplesOnly {
		s.watcher.Adopts = func(parent int) bool {
			return s.watcher.Processes[parent] != nil || parent == os.Getpid() && o.Scope.IsCommand()
		}
	}
	return s
}

// Capture is that of a source.Captor.
func (s *Sampler) Capture(pid int, recipe capture.Recipe) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recipes[pid] = recipe; recipe == nil {
		delete(s.recipes, pid)
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *Sampler) recipeOf(pid int) capture.Recipe {
	s.mu.Lock()
	defer s.mu.Unlock()
	if recipe := s.recipes[pid]; recipe != nil {
		return recipe
	}
	return s.usual
}

// Stop makes Run return. It may be called at any time, from any goroutine.
func (s *Sampler) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ending {
		s.ending = true
		close(s.stop)
	}
}

// Close waits until no target depends on this process, which for one that is in
// the middle of a write can be as long as that blocks.
func (s *Sampler) Close() {
	// A thread may be unable to stop, as in a read from a dead NFS server.
	patience := time.After(2 * time.Second)
	for busy := s.takers - len(s.idle); busy > 0; busy-- {
		select {
		case <-s.done:
		case <-patience:
			busy = 0
		}
	}
	s.holding.Lock()
	defer s.holding.Unlock()
}

// Run passes events to sink until Stop is called.
func (s *Sampler) Run(sink source.Sink) error {
	s.sink = sink
	s.addMembers()
	timer := time.NewTimer(0)
	for due, tick := live.Now(), live.Now()+source.TickPeriod; ; {
		select {
		case t := <-s.done:
			s.collect(t)
			sink.Idle()
		case <-s.changed:
			if s.options.SamplesOnly {
				s.addMembers()
				timer.Reset(due - live.Now())
			}
		case <-timer.C:
			now := live.Now()
			s.poll(now)
			// Threads can come and go unseen while this process gets no CPU.
			if late := live.Now() - due; late > source.TickPeriod/2 && !s.options.SamplesOnly {
				s.lost += uint64(late / s.watcher.Period)
			}
			if due = s.watcher.Pace(due, live.Now()-now); len(s.watcher.Processes) > 0 || !s.options.SamplesOnly {
				timer.Reset(due - live.Now())
			}
			if now >= tick {
				tick = now + source.TickPeriod
				s.tick()
			}
		case <-s.stop:
			s.watcher.Poll(live.Now())
			s.watcher.Close()
			sink.Tick(s.lost)
			return nil
		}
	}
}

func (s *Sampler) addMembers() {
	pids := s.options.Scope.Members()
	if s.options.SamplesOnly {
		s.mu.Lock()
		pids = slices.Collect(maps.Keys(s.recipes))
		s.mu.Unlock()
		for pid := range s.watcher.Processes {
			if !slices.Contains(pids, pid) {
				s.watcher.Remove(pid)
			}
		}
	}
	for _, pid := range pids {
		if pid != os.Getpid() {
			s.watcher.Add(pid)
		}
	}
}

func (s *Sampler) tick() {
	if s.options.Scope.Cgroup != "" {
		s.addMembers()
	}
	for _, p := range s.processes {
		if len(p.waiting) > 0 {
			s.reread(p, p.waiting[len(p.waiting)-1].TID)
		}
	}
	s.sink.Idle()
	s.sink.Tick(s.lost)
	reapOrphans()
}

// reapOrphans collects the children that this process did not start. They belong
// to its first thread.
func reapOrphans() {
	for field := range strings.FieldsSeq(live.ThreadFile(os.Getpid(), os.Getpid(), "children")) {
		if pid, _ := strconv.Atoi(field); live.StatusOf(pid).Ended() && live.StatusOf(pid).Number("Threads") == 1 {
			_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
		}
	}
}

func (s *Sampler) threadOf(of *watch.Thread) *thread {
	if s.threads[of] == nil {
		s.threads[of] = &thread{Thread: of, until: live.Now() - s.watcher.Period}
	}
	return s.threads[of]
}

func (s *Sampler) processOf(of *watch.Process) *process {
	if s.processes[of] == nil {
		s.processes[of] = &process{pid: of.PID}
	}
	return s.processes[of]
}

func (s *Sampler) poll(now time.Duration) {
	s.watcher.Poll(now)
	if !s.options.Wall {
		s.watcher.Due(now, s.dispatch)
		return
	}
	const longestRepeat = source.TickPeriod / 2
	for _, p := range s.watcher.Processes {
		for _, of := range p.Threads {
			t := s.threadOf(of)
			if of.Busy || now < of.NotBefore {
				continue
			}
			// One sample stands for a long wait, so that idle threads cost little.
			dormant := t.asleep && of.Dormant()
			if t.asleep && (!dormant || now-t.until > longestRepeat) {
				s.repeat(t, now-s.watcher.Period-t.until)
			}
			if t.asleep = dormant; !dormant {
				s.dispatch(of)
			}
		}
	}
}

// repeat adds some weight to a thread's last stack.
func (s *Sampler) repeat(t *thread, weight time.Duration) {
	if p := s.processOf(t.Process); weight > 0 && t.sampled {
		t.until += weight
		e := source.Event{Kind: source.Sampled, Time: live.Now(), PID: p.pid, TID: t.TID, Sample: source.Sample{Weight: uint64(weight), User: source.Unchanged}}
		if len(p.waiting) > 0 {
			p.waiting = append(p.waiting, &e)
		} else {
			s.sink.Handle(&e)
		}
	}
}

func (s *Sampler) dispatch(of *watch.Thread) {
	if len(s.idle) == 0 {
		if s.takers == maxTakers {
			return
		}
		s.takers, s.idle = s.takers+1, append(s.idle, s.newTaker())
	}
	t := s.idle[len(s.idle)-1]
	s.idle, of.Busy = s.idle[:len(s.idle)-1], true
	t.order = order{s.threadOf(of), s.recipeOf(of.Process.PID), s.processOf(of.Process).view}
	t.start <- struct{}{}
}

func (s *Sampler) collect(t *taker) {
	s.idle = append(s.idle, t)
	thread := t.thread
	if !s.watcher.Release(thread.Thread) {
		delete(s.threads, thread.Thread)
		return
	}
	// However deep its stack, a thread is kept for a fortieth of its time at most.
	thread.NotBefore = t.event.Time + 40*t.stopped - s.watcher.Period/2
	if t.denied {
		thread.NotBefore = live.Now() + source.TickPeriod
		thread.Pay(live.Now())
		pid, why := thread.Process.PID, "it is another user's, or has changed its privileges"
		if live.StatusOf(thread.TID).Number("TracerPid") != 0 {
			why = "a debugger has it"
		}
		s.sink.Handle(&source.Event{Kind: source.Noted, Time: live.Now(), PID: pid, Name: fmt.Sprintf("%s could not be sampled with ptrace: %s", thread.Name, why)})
	}
	if !t.taken {
		return
	}
	if s.options.Wall {
		t.event.Sample.Weight, thread.until, thread.asleep = uint64(t.event.Time-thread.until), t.event.Time, t.asleep
	}
	p := s.processOf(thread.Process)
	renamed := thread.name != thread.Name || t.program != p.program
	if t.event.Sample.Weight > 0 {
		thread.sampled = true
		if s.pass(p, &t.result); renamed {
			thread.name = thread.Name
			s.describe(&source.Event{Kind: source.Renamed, Time: t.event.Time, PID: p.pid, TID: thread.TID, Name: thread.name})
		}
	}
}

func (s *Sampler) threadEnded(of *watch.Thread) {
	t, p := s.threadOf(of), s.processOf(of.Process)
	if delete(s.threads, of); s.options.SamplesOnly {
		return
	}
	if !s.options.Wall {
		s.repeat(t, s.watcher.Arrears(of, t.sampled))
	} else if t.asleep {
		s.repeat(t, live.Now()-t.until)
	}
	if e := (&source.Event{Kind: source.Exited, Time: live.Now(), PID: p.pid, TID: t.TID}); t.sampled && t.TID != p.pid {
		s.reread(p, p.pid)
		s.sink.Handle(e)
	}
}

func (s *Sampler) processEnded(of *watch.Process) {
	const chance = 16 // periods that any sampler can miss
	if p := s.processes[of]; p != nil && p.program != "" {
		s.reread(p, p.pid)
		s.describe(&source.Event{Kind: source.Exited, Time: live.Now(), PID: p.pid, TID: p.pid})
	}
	if delete(s.processes, of); !s.options.SamplesOnly {
		s.lost += uint64(max(0, of.Unsampled/s.watcher.Period-chance))
		reapOrphans()
	}
}
