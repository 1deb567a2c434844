package mono

import (
	"slices"
	"strings"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/unwind"
)

const page = 4096

// stubRule returns nil unless a pc is in one of the trampolines that no table lists.
func (r *runtime) stubRule(pc unwind.PC, m moment) *unwind.Rule {
	text := isa.Bytes{Addr: pc.Lookup() &^ (page - 1)}
	if text.Data = r.record(text.Addr, page); text.Data == nil {
		return nil
	}
	text.Data = append(text.Data, r.record(text.Addr+page, page)...)
	code, rule := flow.New(r.rules.set, flow.Bare{Text: text}), flow.Leaf(r.arch)
	switch {
	case !pc.Returning && r.entersJIT(r.rules.set.Decode(text, pc.Addr), m):
		return r.rules.intern(rule) // it is not kept, as its domain may be unloaded
	case !r.isPermanent(text.Addr) || pc.Returning && !code.FollowsCall(pc):
		return nil
	case !pc.Returning && r.onlyJumps(text, pc.Addr):
		rule.Guess = true
	default:
		rule = analyze(code, pc)
	}
	r.stubs[pc] = r.rules.intern(rule)
	return r.stubs[pc]
}

// entersJIT reports whether an instruction is all of the stub that stands for a method
// until that is compiled. It looks like a call, but only data follows it.
func (r *runtime) entersJIT(in isa.Insn, m moment) bool {
	if in.Flow != isa.Call || in.To == 0 {
		return false
	}
	c := r.codeAt(in.To, m)
	return c != nil && c.Start == in.To && strings.HasPrefix(c.Function.Name, trampolineWord+" generic_trampoline")
}

// onlyJumps reports whether some code soon goes elsewhere, and leaves its frame alone until then.
func (r *runtime) onlyJumps(text isa.Text, addr uint64) bool {
	const longest = 12
	touchesFrame := func(op isa.Op) bool {
		return op.Kind != isa.Store && (op.Dst == r.arch.SP || r.arch.HasLink && op.Dst == r.arch.Link)
	}
	for range longest {
		in := r.rules.set.Decode(text, addr)
		if slices.ContainsFunc(in.Ops, touchesFrame) {
			break
		}
		if addr += uint64(in.Size); in.Flow != isa.Next && !in.Conditional {
			return in.Flow == isa.Jump || in.Flow == isa.Indirect || in.Flow == isa.TailCall
		}
	}
	return false
}

// isPermanent reports whether a page has code that is never freed. The other kind comes
// from other allocators, so no page has both.
func (r *runtime) isPermanent(start uint64) bool {
	for t := range r.tables() {
		for e := range t.above(start) {
			if e.owner == 0 {
				continue
			}
			if name, flags := r.describe(e); e.start < start+page && name != "" {
				return !(&code{entry: e, methodFlags: flags}).canBeFreed()
			}
			break
		}
	}
	return false
}

// isAmongCode reports whether an address is in a mapping where Mono keeps code, and
// not another JIT.
func (r *runtime) isAmongCode(addr uint64) bool {
	for m := range r.target.Mappings() {
		if addr < m.Start || m.End <= addr {
			continue
		}
		for t := range r.tables() {
			for e := range t.above(m.Start) {
				if m.Start <= e.start && e.start < m.End {
					return true
				}
				break
			}
		}
		for known := range r.codes.All() {
			if m.Start <= known.Start && known.Start < m.End {
				return true
			}
		}
	}
	return false
}
