package record

import (
	"maps"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/internal/vm/known"
	"github.com/unspool/unspool/unwind"
)

// needs attaches runtimes to processes, and tells the source what to capture.
type needs struct {
	arch    *arch.Arch
	captor  source.Captor // may be nil
	note    func(string)
	layouts map[*source.Binary]vm.Layout
	// reaches lets a program's next run start with what its last one needed.
	reaches map[string]int64
}

// A demand is what one process needs.
type demand struct {
	runtimes *vm.Process
	// reach is zero until stacks have been cut.
	reach int64
	told  bool
	// walked and cut count samples since the source was last told.
	walked, cut int
	toldAt      time.Duration
}

func newNeeds(a *arch.Arch, captor source.Captor, note func(string)) needs {
	return needs{a, captor, note, map[*source.Binary]vm.Layout{}, map[string]int64{}}
}

func (n *needs) start(p *process) {
	p.reach = n.reaches[p.Name]
	n.tell(p)
}

func (n *needs) inherit(child, parent *process) {
	child.runtimes.Inherit(parent.runtimes)
	child.reach = parent.reach
	n.tell(child)
}

func (n *needs) forget(p *process) {
	if p.told {
		p.told = false
		n.captor.Capture(p.PID, nil)
	}
}

// attach looks for a runtime in a new mapping. Learning its layout takes
// milliseconds, and is not put off, as samples are of little use until then.
func (n *needs) attach(p *process, binary *source.Binary, m *source.Mapping) {
	layout, seen := n.layouts[binary]
	if !seen && binary.Image != nil {
		if plugin := known.Plugin(binary.Image); plugin != nil && binary.Image.Arch() == n.arch {
			var err error
			if layout, err = plugin.Learn(binary.Image); err != nil {
				n.note(err.Error())
			}
		}
		n.layouts[binary] = layout
	}
	if layout != nil && p.runtimes.Attach(layout, vm.Mapping{Start: m.Start, End: m.End, Offset: m.Offset, Image: binary.Image}) {
		n.tell(p)
	}
}

func (n *needs) keepLayouts(mapped map[*source.Binary]bool) {
	maps.DeleteFunc(n.layouts, func(b *source.Binary, _ vm.Layout) bool { return !mapped[b] })
}

// count asks for more once a process's stacks keep being cut, or at once if one
// that was cut filled a whole window.
func (n *needs) count(p *process, stop unwind.Stop, at time.Duration, deep bool) {
	const oneIn, growth, farthest = 500, 4, 16 << 20
	if p.walked++; at < p.toldAt || stop != unwind.NotCaptured && (stop != unwind.StackSwitch || p.told) {
		return
	}
	if p.cut++; (p.cut > 1 || deep) && p.cut*oneIn >= p.walked && p.reach < farthest {
		p.reach = min(growth*max(p.reach, capture.UsualReach), farthest)
		n.reaches[p.Name] = growth * capture.UsualReach
		n.tell(p)
	}
}

// follow passes on what a process's runtimes want after one of its samples.
func (n *needs) follow(p *process) {
	wishes := p.runtimes.Wishes()
	if wishes.NewRecipe {
		n.tell(p)
	}
	if wishes.Within != 0 && n.captor != nil {
		n.captor.Hurry(wishes.Within)
	}
}

func (n *needs) tell(p *process) {
	parts := p.runtimes.RecipeParts()
	if n.captor == nil || p.reach == 0 && len(parts) == 0 {
		return
	}
	n.captor.Capture(p.PID, capture.Stacks(n.arch, max(p.reach, capture.UsualReach), parts...))
	p.told, p.toldAt, p.walked, p.cut = true, n.captor.Now(), 0, 0
}
