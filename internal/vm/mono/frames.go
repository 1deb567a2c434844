package mono

import (
	"time"

	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// How soon samples should be walked: for a while after they have shown new code that
// can be freed, and otherwise, as the process may end.
const (
	promptly  = time.Millisecond
	aWhile    = time.Second
	atLeisure = 8 * time.Millisecond
)

// Identify implements vm.JIT.
func (r *runtime) Identify(f *vm.Frame) {
	if !f.Stopped && f.Time > r.collections.looked {
		r.countCollections()
	}
	if f.Within = atLeisure; f.Time < r.hurryUntil {
		f.Within = promptly
	}
	if f.InBinary || f.Spot != nil || f.Rule != nil {
		return
	}
	if rule := r.stubs[f.PC]; rule != nil {
		f.Spot, f.Rule = r.unnamed(trampolineWord), rule
		return
	}
	m := r.momentOf(f)
	if c := r.codeAt(f.PC.Lookup(), m); c != nil {
		p := r.rules.placeIn(c.body, f.PC)
		f.Spot, f.Rule = &p.spot, p.rule
	} else if f.Rule = r.stubRule(f.PC, m); f.Rule != nil {
		f.Spot = r.unnamed(trampolineWord)
	} else if r.isAmongCode(f.PC.Lookup()) {
		// To follow fp from here would skip callers.
		f.Spot, f.Rule, r.hurryUntil = r.unnamed(unknownName), r.rules.intern(unwind.Rule{End: unwind.NoRule}), f.Time+aWhile
		r.noteLoss(m)
	}
}

func (r *runtime) unnamed(name string) *vm.Spot {
	if r.nameless[name] == nil {
		r.nameless[name] = vm.Placeholder(module, name)
	}
	return r.nameless[name]
}
