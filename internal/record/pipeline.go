// Package record turns events into a profile: it follows address spaces, walks
// each sample where it lies, and names the results on another goroutine.
package record

import (
	"sync/atomic"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/internal/vm/known"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// maxQueued bounds the bytes of the samples that wait for a table to load. Past
// it the pipeline waits too, and the source counts what it loses.
const maxQueued = 32 << 20

// Counters may be read while a recording runs.
type Counters struct {
	Samples, Complete, Lost atomic.Uint64
}

// A Pipeline is a source.Sink that writes a profile.
//
// The profile's LocationIDs are the walker's Sites, and its StackIDs are the
// walker's Nodes, so nothing is translated.
type Pipeline struct {
	Counters Counters

	out    *profile.Writer
	host   source.Host
	namer  *namer
	walker *unwind.Walker
	stacks int // the Nodes below this are in the profile

	tasks   tasks
	needs   needs
	code    codeResolver
	patient bool
	started bool
	origin  time.Duration // the time of the first event
	latest  time.Duration
	saved   time.Duration // the latest that the profile has been told of

	// While a table loads, every event waits in the queue, to keep their order.
	queue       []arrival
	queuedBytes int
	sweepAt     int

	snapshot unwind.Snapshot
	windows  source.Captured
	sites    []unwind.Site
}

// An arrival is an event, and for a mapping the binary that was opened for it.
type arrival struct {
	*source.Event
	binary *source.Binary
}

// Options say where a Pipeline's events come from.
type Options struct {
	Arch *arch.Arch
	Host source.Host
	// Captor, if set, is told what each process's samples need.
	Captor source.Captor
	// Patient is set for a source that loses nothing by waiting for a table.
	Patient bool
	// Failed is called, once, if the profile cannot be written.
	Failed func()
}

// New starts a Pipeline.
func New(out *profile.Writer, o Options) *Pipeline {
	p := &Pipeline{out: out, host: o.Host, patient: o.Patient, walker: unwind.NewWalker(o.Arch), stacks: 1}
	p.namer = startNamer(out, o.Host, o.Failed)
	p.needs = newNeeds(o.Arch, o.Captor, p.namer.note)
	p.tasks = tasks{out: out, processes: map[int]*process{}, replaced: p.needs.forget, ended: o.Host.Forget}
	p.tasks.runtimes = func(of *process) *vm.Process {
		return vm.NewProcess(target{o.Arch, of, o.Host, p.namer, o.Captor, &p.code.managed}, known.Protocols)
	}
	p.code = codeResolver{out: out, host: o.Host, namer: p.namer, modules: map[*source.Binary]*module{}, managed: newManagedNames(out)}
	p.code.set, p.code.framePointer = flow.SetFor(o.Arch, 0), new(flow.FramePointer(o.Arch, false))
	return p
}

// Handle implements source.Sink.
func (p *Pipeline) Handle(e *source.Event) {
	if !p.started && e.Time != 0 {
		p.started, p.origin = true, e.Time
	}
	next := p.receive(e)
	if p.resume(atOnce); len(p.queue) == 0 && p.apply(next) {
		return
	}
	if p.patient || e.Kind == source.Sampled && e.Sample.Live != nil {
		p.enqueue(next)
		p.resume(nil)
	} else {
		next.Event = e.Clone()
		p.enqueue(next)
	}
}

// receive does what cannot wait in the queue.
func (p *Pipeline) receive(e *source.Event) arrival {
	a := arrival{Event: e}
	switch e.Kind {
	case source.Mapped:
		a.binary = p.host.Open(e.PID, &e.Mapping).At(e.Mapping.Offset)
	case source.Forked:
		p.host.Forked(e.PID, e.ParentPID)
	default:
	}
	return a
}

func (p *Pipeline) enqueue(a arrival) {
	p.queue, p.queuedBytes = append(p.queue, a), p.queuedBytes+a.Size()
}

// atOnce is always ready.
var atOnce = func() <-chan time.Time {
	ready := make(chan time.Time)
	close(ready)
	return ready
}()

// resume applies the queued events that can go on. It waits for tables until
// giveUp is ready, and beyond that while the queue is too long.
func (p *Pipeline) resume(giveUp <-chan time.Time) {
	for len(p.queue) > 0 && (p.queuedBytes > maxQueued && p.code.loaded(nil) || p.code.loaded(giveUp)) {
		if first := p.queue[0]; p.apply(first) {
			p.queue[0] = arrival{}
			p.queue, p.queuedBytes = p.queue[1:], p.queuedBytes-first.Size()
		}
	}
}

// Idle implements source.Sink.
func (p *Pipeline) Idle() {
	// Most tables take less than this, and the source may not be back for long.
	const patience = 2 * time.Millisecond
	if len(p.queue) > 0 {
		p.resume(time.After(patience))
	}
	p.code.round++
	if p.host.Len() > p.sweepAt && len(p.queue) == 0 {
		p.sweep()
	}
}

// Tick implements source.Sink.
func (p *Pipeline) Tick(lost uint64) {
	if p.Counters.Lost.Store(lost); p.latest > p.saved {
		p.out.SetProgress(profile.Progress{Duration: p.latest, Lost: lost})
		p.saved = p.latest
	}
	p.namer.wake()
}

// sweep closes the binaries that nothing maps and no sample was in. A build or
// a test suite runs thousands, and each holds a file descriptor.
func (p *Pipeline) sweep() {
	const slack = 256
	mapped := map[*source.Binary]bool{}
	for _, process := range p.tasks.processes {
		for m := range process.space.All() {
			mapped[m.Code] = true
		}
	}
	p.host.Sweep(func(b *source.Binary) bool { return mapped[b] || p.code.modules[b] != nil })
	p.needs.keepLayouts(mapped)
	p.sweepAt = p.host.Len() + slack
}

// Finish completes the profile of a recording that took so long, and returns
// what Writer.Close does.
func (p *Pipeline) Finish(duration time.Duration) (*profile.Profile, []profile.Tally, error) {
	p.resume(nil)
	for _, process := range p.tasks.processes {
		process.runtimes.Close()
	}
	p.namer.finish()
	p.out.SetProgress(profile.Progress{Duration: max(duration, p.latest), Lost: p.Counters.Lost.Load()})
	return p.out.Close()
}

// apply reports false for a sample that must wait for a table.
func (p *Pipeline) apply(e arrival) bool {
	now := max(0, e.Time-p.origin)
	p.latest = max(p.latest, now)
	switch e.Kind {
	case source.Sampled:
		return p.sample(e.Event, now)
	case source.Mapped:
		p.addMapping(p.process(e.PID, now), e, now)
	case source.Forked:
		parent := p.process(e.ParentPID, now)
		if child := p.tasks.fork(parent, e.Event, now); child != parent {
			p.needs.inherit(child, parent)
		}
	case source.Execed:
		if old := p.tasks.processes[e.PID]; e.KeepsCode && old != nil {
			p.needs.inherit(p.tasks.start(e.PID, e.Name, old.space.Fork(now), now), old)
		} else {
			p.needs.start(p.tasks.exec(e.PID, e.Name, now))
		}
	case source.Renamed:
		p.tasks.rename(p.process(e.PID, now), e.Event)
	case source.Exited:
		p.tasks.exit(e.Event, now)
	case source.Missed:
		p.namer.note("the kernel dropped some records of mappings and threads, so some stacks may be incomplete")
		for _, process := range p.tasks.processes {
			process.clear(&p.tasks, now)
			p.describe(process, p.host.Describe(process.PID)[1:], now)
		}
	case source.Noted:
		p.namer.note(e.Name)
	}
	return true
}

// process returns the process of a pid, even one whose start was not seen.
func (p *Pipeline) process(pid int, now time.Duration) *process {
	process := p.tasks.processes[pid]
	if process == nil {
		events := p.host.Describe(pid)
		process = p.tasks.adopt(pid, events[0].Name, now)
		p.needs.start(process)
		p.describe(process, events[1:], now)
	}
	return process
}

func (p *Pipeline) describe(process *process, events []source.Event, now time.Duration) {
	for i := range events {
		if e := &events[i]; e.Kind == source.Mapped {
			p.addMapping(process, p.receive(e), now)
		} else {
			p.tasks.rename(process, e)
		}
	}
}

func (p *Pipeline) addMapping(process *process, e arrival, now time.Duration) {
	process.add(&p.tasks, &e.Mapping, e.binary, now)
	p.needs.attach(process, e.binary, &e.Mapping)
}
