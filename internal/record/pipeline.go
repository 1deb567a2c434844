//go:build linux

// Package record turns events into a profile: it follows address spaces, walks
// each sample where it lies, and names the results on another goroutine.
package record

import (
	"sync/atomic"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/source"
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

	out      *profile.Writer
	binaries *live.Binaries
	namer    *namer
	walker   *unwind.Walker
	stacks   int // the Nodes below this are in the profile

	tasks   tasks
	code    codeResolver
	started bool
	origin  time.Duration // the time of the first event
	latest  time.Duration
	saved   time.Duration // the latest that the profile has been told of

	// While a table loads, every event waits in the queue, to keep their order.
	queue       []arrival
	queuedBytes int
	sweepAt     int

	snapshot unwind.Snapshot
	windows  unwind.Windows
}

// An arrival is an event, and for a mapping the binary that was opened for it.
type arrival struct {
	*source.Event
	binary *live.Binary
}

// New starts a Pipeline. If out cannot be written, failed is called, once.
func New(a *arch.Arch, out *profile.Writer, binaries *live.Binaries, failed func()) *Pipeline {
	p := &Pipeline{out: out, binaries: binaries, walker: unwind.NewWalker(a), stacks: 1, windows: make(unwind.Windows, 1)}
	p.namer = startNamer(out, failed)
	p.tasks = tasks{out: out, processes: map[int]*process{}, ended: binaries.Forget}
	p.code = codeResolver{out: out, binaries: binaries, namer: p.namer, modules: map[*live.Binary]*module{}}
	p.code.set, p.code.framePointer = flow.SetFor(a, 0), new(flow.FramePointer(a, false))
	p.snapshot.Memory = &p.windows
	return p
}

// Handle implements source.Sink.
func (p *Pipeline) Handle(e *source.Event) {
	if !p.started {
		p.started, p.origin = true, e.Time
	}
	next := arrival{Event: e}
	switch e.Kind {
	case source.Mapped:
		next.binary = p.binaries.Open(e.PID, &e.Mapping)
	case source.Forked:
		p.binaries.Forked(e.PID, e.ParentPID)
	default:
	}
	p.resume(maxQueued)
	if len(p.queue) > 0 || !p.apply(next) {
		next.Event = e.Clone()
		p.queue, p.queuedBytes = append(p.queue, next), p.queuedBytes+next.size()
	}
}

func (a arrival) size() int {
	const eventSize = 512
	return eventSize + len(a.Sample.Stack.Bytes)
}

// resume applies the queued events that can go on, and waits for tables for as
// long as more than limit bytes remain.
func (p *Pipeline) resume(limit int) {
	for len(p.queue) > 0 && p.code.loaded(p.queuedBytes > limit) {
		if first := p.queue[0]; p.apply(first) {
			p.queue[0] = arrival{}
			p.queue, p.queuedBytes = p.queue[1:], p.queuedBytes-first.size()
		}
	}
}

// Idle implements source.Sink.
func (p *Pipeline) Idle() {
	p.resume(maxQueued)
	p.code.round++
	if p.binaries.Len() > p.sweepAt && len(p.queue) == 0 {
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
	mapped := map[*live.Binary]bool{}
	for _, process := range p.tasks.processes {
		for m := range process.space.All() {
			mapped[m.Code] = true
		}
	}
	p.binaries.Sweep(func(b *live.Binary) bool { return mapped[b] || p.code.modules[b] != nil })
	p.sweepAt = p.binaries.Len() + slack
}

// Finish completes the profile of a recording that took so long, and returns
// what Writer.Close does.
func (p *Pipeline) Finish(duration time.Duration) (*profile.Profile, []profile.Tally, error) {
	p.resume(0)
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
		p.tasks.process(e.PID).add(&p.tasks, &e.Mapping, e.binary, now)
	case source.Forked:
		p.tasks.fork(e.Event, now)
	case source.Execed:
		p.tasks.exec(e.PID, e.Name, now)
	case source.Renamed:
		p.tasks.rename(e.Event)
	case source.Exited:
		p.tasks.exit(e.Event, now)
	case source.Missed:
		p.rereadMappings(now)
	}
	return true
}

// rereadMappings starts every address space afresh, as any may be out of date.
func (p *Pipeline) rereadMappings(now time.Duration) {
	p.namer.note("the kernel dropped some records of mappings and threads, so some stacks may be incomplete")
	for pid, process := range p.tasks.processes {
		process.clear(&p.tasks, now)
		regions, _ := live.Regions(pid)
		for _, r := range regions {
			if r.Executable {
				process.add(&p.tasks, &r.Mapping, p.binaries.Open(pid, &r.Mapping), now)
			}
		}
	}
}

func (p *Pipeline) sample(e *source.Event, now time.Duration) bool {
	process := p.tasks.process(e.PID)
	thread := process.thread(e.TID)
	p.code.process, p.code.tasks = process, &p.tasks
	node, stop := p.walkUser(&e.Sample, process, thread)
	if p.code.loading != nil {
		return false
	}
	for i := len(e.Sample.Kernel) - 1; i >= 0; i-- {
		node = p.walker.Tree.Child(node, p.code.kernelSite(unwind.PC{Addr: e.Sample.Kernel[i], Returning: i > 0}))
	}

	for tree := &p.walker.Tree; p.stacks < tree.Len(); p.stacks++ {
		n := unwind.Node(p.stacks)
		p.out.AddStack(profile.Stack{Parent: profile.StackID(tree.Parent(n)), Location: profile.LocationID(tree.Site(n))})
	}
	p.out.AddSample(profile.Sample{Time: now, Weight: e.Sample.Weight, Thread: p.tasks.threadID(process, thread), Stack: profile.StackID(node), Stop: stop})
	if p.Counters.Samples.Add(1); stop == unwind.Root {
		p.Counters.Complete.Add(1)
	}
	return true
}

func (p *Pipeline) walkUser(s *source.Sample, process *process, thread *thread) (unwind.Node, unwind.Stop) {
	if process.starting {
		// Until exec returns, the registers are those of the program that is gone.
		process.starting = len(s.Kernel) > 0 && (len(s.Stack.Bytes) == 0 || process.space.Find(s.PC) == nil)
	}
	switch {
	case len(s.Kernel) > 0 && (s.User == source.NoUser || process.starting):
		return 0, unwind.Root
	case s.User == source.NoUser:
		return 0, unwind.NotCaptured
	case s.User == source.ForeignUser:
		return p.walker.Tree.Child(0, p.code.leafSite(s.PC)), unwind.UnsupportedArch
	}
	p.snapshot.PC, p.snapshot.Regs, p.windows[0] = s.PC, s.Regs, s.Stack
	node, stop := p.walker.Stack(&p.snapshot, &p.code, &thread.history)
	if node == 0 && p.code.loading == nil {
		node = p.walker.Tree.Child(0, p.code.leafSite(s.PC))
	}
	return node, stop
}
