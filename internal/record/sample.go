package record

import (
	"slices"
	"time"

	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// sample reports false if the sample must wait for a table.
func (p *Pipeline) sample(e *source.Event, now time.Duration) bool {
	process := p.process(e.PID, now)
	thread := process.thread(e.TID)
	p.code.process, p.code.tasks, p.code.sample = process, &p.tasks, vm.Sample{Time: e.Time, Stopped: e.Sample.Live != nil}
	node, stop := p.userStack(e, process, thread)
	if p.code.loading != nil {
		return false
	}
	p.needs.follow(process)
	thread.last, thread.lastStop = node, stop
	for i, pc := range slices.Backward(e.Sample.Kernel) {
		node = p.walker.Tree.Child(node, p.code.kernelSite(unwind.PC{Addr: pc, Returning: i > 0}))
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

func (p *Pipeline) userStack(e *source.Event, process *process, thread *thread) (unwind.Node, unwind.Stop) {
	s := &e.Sample
	inKernel := len(s.Kernel) > 0
	if process.starting {
		// Until exec returns, the registers are those of the program that is gone.
		process.starting = inKernel && (s.User == source.NativeUser && len(s.Windows) == 0 || process.space.Find(s.PC) == nil)
	}
	switch {
	case s.User == source.Unchanged && thread.lastStop != unwind.Unstopped:
		return thread.last, thread.lastStop
	case s.User == source.OnlyPC && inKernel:
		return 0, unwind.Unrecorded
	case inKernel && (s.User == source.NoUser || process.starting || thread.exited):
		return 0, unwind.Root
	case s.User == source.NoUser || s.User == source.Unchanged:
		return 0, unwind.NotCaptured
	case s.User == source.ForeignUser:
		return p.leaf(s.PC), unwind.UnsupportedArch
	case s.User == source.OnlyPC:
		return p.leaf(s.PC), unwind.Unrecorded
	case s.User == source.Chained:
		return p.chain(s.Chain)
	}
	node, stop := p.walk(s, thread)
	if p.code.loading == nil {
		p.needs.count(process, stop, e.Time, e.Size() > capture.UsualReach*15/16)
	}
	return node, stop
}

func (p *Pipeline) leaf(pc uint64) unwind.Node {
	return p.walker.Tree.Child(0, p.code.site(unwind.PC{Addr: pc}))
}

func (p *Pipeline) walk(s *source.Sample, thread *thread) (unwind.Node, unwind.Stop) {
	snapshot := &p.snapshot
	snapshot.PC, snapshot.Regs, snapshot.ThreadPointer = s.PC, s.Regs, s.ThreadPointer
	if p.windows, snapshot.Memory = (source.Captured{Windows: s.Windows}), &p.windows; s.Live != nil {
		snapshot.Memory = s.Live
	}
	if s.ModeUnknown && p.code.isThumb(s.PC) {
		snapshot.PC |= 1
	}
	var node unwind.Node
	var stop unwind.Stop
	if p.code.process.runtimes.HasJIT() {
		node, stop = p.walker.StackPrecisely(snapshot, &p.code)
	} else {
		node, stop = p.walker.Stack(snapshot, &p.code, &thread.history)
	}
	if node == 0 && p.code.loading == nil {
		node = p.leaf(s.PC)
	}
	if s.Gaps && stop == unwind.NoCode {
		stop = unwind.NotCaptured
	}
	return node, stop
}

// chain interns the pcs that another tool has found. Such a chain runs on into
// whatever the frame pointer holds, so it is cut where it leaves the code.
func (p *Pipeline) chain(pcs []uint64) (node unwind.Node, stop unwind.Stop) {
	p.sites, stop = p.sites[:0], unwind.ChainEnds
	returning := false
	for i, value := range pcs {
		pc := unwind.NewPC(p.code.set.Arch, value, returning)
		if i > 0 && p.code.process.space.Find(pc.Lookup()) == nil {
			break
		}
		site, rule := p.code.chainSite(pc)
		if p.code.loading != nil {
			return 0, stop
		}
		// A chain has the pc that a forged call interrupted, but not one that a signal did.
		returning = !rule.Interrupts || rule.Method == unwind.BySignalFrame
		if p.sites = append(p.sites, site); rule.End == unwind.Root {
			stop = unwind.Root
			break
		}
	}
	for _, site := range slices.Backward(p.sites) {
		node = p.walker.Tree.Child(node, site)
	}
	return node, stop
}
