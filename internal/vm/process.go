package vm

import (
	"cmp"
	"slices"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/unwind"
)

// Varies is the Rule of every pc that must be put to Process.Identify.
var Varies = &unwind.Rule{Varies: true}

// A Process is the runtimes of one Target.
type Process struct {
	// OnlyJITs, if set, keeps any other runtime from being attached.
	OnlyJITs bool

	target   Target
	attached []attachment
	hasJIT   bool
	// protocols serve any JIT. They are opened for the first frame that needs them.
	protocols     Protocol
	openProtocols func(Target) Protocol
	wishes        Wishes
	// revisions is the sum of those of the LateCapturers.
	revisions int
}

type attachment struct {
	Runtime
	jit    JIT // the same, if it is one
	layout Layout
	image  *image.Image
	bias   uint64
}

// NewProcess returns a Process with no runtimes yet.
func NewProcess(target Target, protocols func(Target) Protocol) *Process {
	return &Process{target: target, openProtocols: protocols}
}

// Attach reports whether a mapping of a Layout's binary has added a runtime.
func (p *Process) Attach(layout Layout, m Mapping) bool {
	bias, ok := m.Bias()
	if !ok {
		return false
	}
	p.attached = slices.DeleteFunc(p.attached, func(old attachment) bool { return old.image == m.Image || old.Holds(m.Start+(m.End-m.Start)/2) })
	p.attach(layout, m.Image, bias)
	return true
}

func (p *Process) attach(layout Layout, im *image.Image, bias uint64) {
	a := attachment{Runtime: layout.Attach(bias, p.target), layout: layout, image: im, bias: bias}
	if a.jit, _ = a.Runtime.(JIT); a.jit == nil && p.OnlyJITs {
		return
	}
	p.attached, p.hasJIT = append(p.attached, a), p.hasJIT || a.jit != nil
}

// Inherit attaches the layouts of a process that this one is a copy of.
func (p *Process) Inherit(parent *Process) {
	for _, a := range parent.attached {
		p.attach(a.layout, a.image, a.bias)
	}
}

func runtimesThatAre[T any](p *Process) (found []T) {
	for _, a := range p.attached {
		if r, ok := a.Runtime.(T); ok {
			found = append(found, r)
		}
	}
	return found
}

// Schedulers returns the runtimes that have threads of their own.
func (p *Process) Schedulers() []Scheduler { return runtimesThatAre[Scheduler](p) }

// RecipeParts returns what the runtimes add to a capture.Recipe.
func (p *Process) RecipeParts() (parts []func(*capture.Builder)) {
	for _, r := range runtimesThatAre[Capturer](p) {
		if late, ok := r.(LateCapturer); !ok || late.Revision() > 0 {
			parts = append(parts, r.Capture)
		}
	}
	return parts
}

// HasJIT reports whether an attached runtime is a JIT.
func (p *Process) HasJIT() bool { return p.hasJIT }

// HasChainer reports whether an attached runtime is a Chainer.
func (p *Process) HasChainer() bool { return len(runtimesThatAre[Chainer](p)) > 0 }

// Claims returns the address to ask Identify about, for a link-time address whose
// frames a JIT knows. For any other it returns zero.
func (p *Process) Claims(im *image.Image, linked uint64) uint64 {
	for i := range p.attached {
		if a := &p.attached[i]; a.image == im && a.jit != nil && a.Holds(linked+a.bias) {
			return linked + a.bias
		}
	}
	return 0
}

// Identify asks about a frame in code that is claimed, or that no binary holds.
func (p *Process) Identify(f *Frame) {
	for i := range p.attached {
		if jit := p.attached[i].jit; jit != nil {
			jit.Identify(f)
		}
	}
	if f.Spot == nil && !f.InBinary {
		if p.openProtocols != nil {
			p.protocols, p.openProtocols = p.openProtocols(p.target), nil
		}
		if p.protocols != nil {
			p.protocols.Identify(f)
		}
	}
	if walk := f.Walk; walk != nil && f.Spot != nil {
		walk.LastManaged.SP, walk.LastManaged.Depth = walk.Frame.Regs.Values[p.target.Arch().SP], len(walk.Passed)+1
	}
	p.wishes.NewRecipe = p.wishes.NewRecipe || f.NewRecipe
	if f.Within != 0 {
		p.wishes.Within = min(f.Within, cmp.Or(p.wishes.Within, f.Within))
	}
}

// FollowsCall is that of a Protocol.
func (p *Process) FollowsCall(f *Frame) (follows, known bool) {
	if p.protocols == nil {
		return false, false
	}
	return p.protocols.FollowsCall(f)
}

// Close is for when the process has ended, or no more of it will be walked.
func (p *Process) Close() {
	if p.protocols != nil {
		p.protocols.Close()
	}
	p.protocols, p.openProtocols = nil, nil
}

// Wishes returns those of all frames since the last call.
func (p *Process) Wishes() (w Wishes) {
	w, p.wishes = p.wishes, Wishes{}
	revisions := 0
	for i := range p.attached {
		if late, ok := p.attached[i].Runtime.(LateCapturer); ok {
			revisions += late.Revision()
		}
	}
	w.NewRecipe, p.revisions = w.NewRecipe || revisions != p.revisions, revisions
	return w
}

// Resume implements unwind.Resumer, for a frame whose Rule Switches.
func (p *Process) Resume(t *unwind.Transition) unwind.Stop {
	for _, a := range p.attached {
		if switcher, ok := a.Runtime.(Switcher); ok && a.Holds(t.Frame.PC.Lookup()) {
			return switcher.Resume(t)
		}
	}
	return unwind.StackSwitch
}

// Rescue implements unwind.Rescuer.
func (p *Process) Rescue(t *unwind.Transition, stop unwind.Stop) bool {
	for _, a := range p.attached {
		if rescuer, ok := a.Runtime.(unwind.Rescuer); ok && rescuer.Rescue(t, stop) {
			return true
		}
	}
	return false
}
