//go:build linux

package ptrace

import (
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
	// OneIn bounds the share of its time that a thread is stopped for. A stop is taken
	// to be longer by Latency than the work that is done in it.
	OneIn   int
	Latency time.Duration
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
	done      chan report

	mu       sync.Mutex
	recipes  map[int]capture.Recipe
	changed  chan struct{}
	stop     chan struct{}
	stopOnce sync.Once
	// holding is read-locked for each thread that must not be left as it is.
	holding sync.RWMutex
}

// maxTakers bounds the threads that are being stopped at one time.
const maxTakers = 1024

// NewSampler prepares to sample. If the Scope is a command, that is any child of
// this process.
func NewSampler(o Options) *Sampler {
	s := &Sampler{
		options: o, usual: capture.Stacks(live.Native, capture.UsualReach), watcher: watch.New(time.Second / time.Duration(o.Rate)),
		processes: map[*watch.Process]*process{}, threads: map[*watch.Thread]*thread{}, done: make(chan report, 2*maxTakers),
		recipes: map[int]capture.Recipe{}, changed: make(chan struct{}, 1), stop: make(chan struct{}),
	}
	s.watcher.ThreadEnded, s.watcher.ProcessEnded = s.threadEnded, s.processEnded
	if !o.SamplesOnly && o.Scope.IsCommand() {
		// Or else a daemon would be lost when its parent ends, and Yama would protect it.
		_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	}
	if !o.SamplesOnly {
		s.watcher.MostAwaited = 16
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
func (s *Sampler) Stop() { s.stopOnce.Do(func() { close(s.stop) }) }

// Close waits until no target depends on this process, which for one that is in
// the middle of a write can be as long as that blocks.
func (s *Sampler) Close() {
	// A thread may be unable to stop, as in a read from a dead NFS server.
	patience := time.After(2 * time.Second)
	for busy := s.takers - len(s.idle); busy > 0; busy-- {
		select {
		case r := <-s.done:
			if !r.free {
				busy++
			}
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
			for _, t := range s.threads {
				if t.finishing && s.options.Wall {
					s.repeat(t, live.Now()-t.until)
				}
			}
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
		pid, _ := strconv.Atoi(field)
		if status := live.StatusOf(pid); status.Ended() && status.Number("Threads") == 1 {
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

func (s *Sampler) dispatch(of *watch.Thread) {
	if len(s.idle) == 0 {
		if s.takers == maxTakers {
			s.watcher.Release(of)
			return
		}
		s.takers, s.idle = s.takers+1, append(s.idle, s.newTaker())
	}
	t := s.idle[len(s.idle)-1]
	s.idle, of.Busy = s.idle[:len(s.idle)-1], true
	t.order = order{s.threadOf(of), s.recipeOf(of.Process.PID), s.processOf(of.Process).view}
	t.start <- struct{}{}
}
