package mono

import (
	"time"

	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// How soon samples should be walked: while their code may be freed, and otherwise,
// when the process may end.
const (
	promptly  = time.Millisecond
	atLeisure = 8 * time.Millisecond
)

// Identify implements vm.JIT.
func (r *runtime) Identify(f *vm.Frame) {
	if !f.Stopped && f.Time > r.collections.looked {
		r.countCollections()
	}
	if f.InBinary || f.Spot != nil || f.Rule != nil {
		return
	}
	if rule := r.stubs[f.PC]; rule != nil {
		f.Spot, f.Rule = r.unnamed(trampolineWord), rule
		return
	}
	switch c := r.codeAt(f.PC.Lookup(), f.Sample); {
	case c != nil:
		p := r.rules.placeIn(c.body, f.PC)
		if f.Spot, f.Rule, f.Within = &p.spot, p.rule, atLeisure; c.canBeFreed() {
			f.Within = promptly
		}
	case r.readStub(f.PC, f.Sample):
		f.Spot, f.Rule = r.unnamed(trampolineWord), r.stubs[f.PC]
	case r.isAmongCode(f.PC.Lookup()):
		// To follow fp from here would skip callers.
		f.Spot, f.Rule, f.Within = r.unnamed(unknownName), r.rules.intern(unwind.Rule{End: unwind.NoRule}), promptly
	}
}

func (r *runtime) unnamed(name string) *vm.Spot {
	if r.nameless[name] == nil {
		r.nameless[name] = vm.Placeholder(module, name)
	}
	return r.nameless[name]
}
