//go:build linux

package sampler

import (
	"fmt"
	"os"
	"time"

	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/ptrace"
)

// mixed is a kernel source that hands a process over to the ptrace sampler when it
// cannot copy that one's stacks. The kernel goes on counting for such a process:
// a stop carries the weight of the kernel's samples since the thread's last one.
// So every thread's total is what it would have been, in the same unit.
//
// All its state is used only under perf.Sampler.Exclusively.
type mixed struct {
	*kernelSource
	stops *ptrace.Sampler
	sink  source.Sink

	recipes map[int]capture.Recipe
	handed  map[int]*handedOver
	notes   []string
	used    bool
}

type handedOver struct {
	since time.Duration
	// changed is when its code last did, which voids a stop that came before.
	changed time.Duration
	threads map[int]*account
}

// An account is the weight that no sample of a thread has carried yet.
type account struct {
	owed uint64
	// spare stands in until a stop has carried some weight. It is a sample of the
	// kernel's, or better a stop that came before any of those.
	spare   *source.Event
	stopped bool
}

func newMixed(k *kernelSource, stops ptrace.Options) *mixed {
	m := &mixed{kernelSource: k, recipes: map[int]capture.Recipe{}, handed: map[int]*handedOver{}}
	stops.SamplesOnly, stops.UserOnly = true, !k.perf.Kernel
	m.stops = ptrace.NewSampler(stops)
	if k.copier != nil {
		k.copier.TooDeep = m.handOver
	}
	return m
}

func (m *mixed) Run(sink source.Sink) error {
	m.sink = sink
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_ = m.stops.Run(stopSink{m})
	}()
	err := m.perf.Run(m)
	m.stops.Stop()
	<-stopped
	for pid := range m.handed {
		m.settleAll(pid, live.Now())
	}
	m.Idle()
	return err
}

func (m *mixed) Close() {
	m.kernelSource.Close()
	m.stops.Close()
}

func (m *mixed) Capture(pid int, recipe capture.Recipe) {
	switch m.recipes[pid] = recipe; {
	case recipe == nil:
		delete(m.recipes, pid)
		m.takeBack(pid)
	case m.handed[pid] != nil:
		m.stops.Capture(pid, recipe)
	case m.copier != nil:
		m.copier.Capture(pid, recipe)
	default:
		m.handOver(pid)
	}
}

func (m *mixed) handOver(pid int) {
	name := live.ThreadFile(pid, pid, "comm")
	if m.handed[pid] != nil || name == "" || pid == os.Getpid() {
		return
	}
	err := errCannotHide
	if ptrace.CanHide {
		err = ptrace.Allowed(pid)
	}
	if err != nil {
		m.notes = append(m.notes, fmt.Sprintf("the stacks of %s need the ptrace sampler, but %v", name, err))
		return
	}
	m.notes = append(m.notes, fmt.Sprintf("%s was sampled with ptrace, as the kernel's copy cannot hold its stacks", name))
	m.used, m.handed[pid] = true, &handedOver{since: live.Now(), threads: map[int]*account{}}
	recipe := m.recipes[pid]
	if recipe == nil {
		recipe = capture.Stacks(live.Native, capture.UsualReach)
	}
	m.stops.Capture(pid, recipe)
	m.kernelSource.Capture(pid, capture.Recipe{})
}

func (m *mixed) takeBack(pid int) {
	delete(m.handed, pid)
	m.stops.Capture(pid, nil)
	m.kernelSource.Capture(pid, m.recipes[pid])
}

// Handle takes the kernel's events.
func (m *mixed) Handle(e *source.Event) {
	if p := m.handed[e.PID]; p != nil {
		switch e.Kind {
		case source.Sampled:
			if e.Time >= p.since && e.Sample.User == source.NativeUser {
				p.charge(e)
				return
			}
		case source.Mapped:
			p.changed = e.Time
		case source.Execed:
			m.settleAll(e.PID, e.Time)
			p.changed = e.Time
		case source.Exited:
			m.settle(e.PID, e.TID, e.Time)
		default:
		}
	}
	m.sink.Handle(e)
}

func (p *handedOver) account(tid int) *account {
	if p.threads[tid] == nil {
		p.threads[tid] = new(account)
	}
	return p.threads[tid]
}

func (p *handedOver) charge(sample *source.Event) {
	a := p.account(sample.TID)
	if a.owed += sample.Sample.Weight; !a.stopped && a.spare == nil {
		a.spare = sample.Clone()
	}
}

// settle puts what a thread owes on its last stack.
func (m *mixed) settle(pid, tid int, now time.Duration) {
	p := m.handed[pid]
	if p == nil || p.threads[tid] == nil {
		return
	}
	a := p.threads[tid]
	delete(p.threads, tid)
	if a.spare == nil {
		a.spare = &source.Event{Kind: source.Sampled, PID: pid, TID: tid, Sample: source.Sample{User: source.Unchanged}}
	}
	if a.spare.Time, a.spare.Sample.Weight = now, a.owed; a.owed > 0 {
		m.sink.Handle(a.spare)
	}
}

func (m *mixed) settleAll(pid int, now time.Duration) {
	if p := m.handed[pid]; p != nil {
		for tid := range p.threads {
			m.settle(pid, tid, now)
		}
	}
}

func (m *mixed) Idle() {
	for len(m.notes) > 0 {
		note := source.Event{Kind: source.Noted, Name: m.notes[0]}
		m.notes = m.notes[1:]
		m.sink.Handle(&note)
	}
	m.sink.Idle()
}

func (m *mixed) Tick(lost uint64) { m.sink.Tick(lost) }

// A stopSink takes the ptrace sampler's events.
type stopSink struct{ *mixed }

func (stopSink) Idle()       {}
func (stopSink) Tick(uint64) {}

func (s stopSink) Handle(e *source.Event) {
	s.perf.Exclusively(func() {
		p := s.handed[e.PID]
		switch {
		case p == nil:
		case e.Kind == source.Noted: // it is being debugged, say
			s.settleAll(e.PID, e.Time)
			s.takeBack(e.PID)
			s.sink.Handle(e)
		case e.Time > p.changed:
			p.account(e.TID).pay(e, s.sink)
		}
	})
}

func (a *account) pay(stop *source.Event, sink source.Sink) {
	if a.owed > 0 {
		stop.Sample.Weight = a.owed
		*a = account{stopped: true}
		sink.Handle(stop)
	} else if !a.stopped {
		a.spare = stop.Clone() // the next stop of a deep stack may be long in coming
	}
}
