package mono

import (
	"bytes"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// A body is a method or a trampoline, whenever it was compiled.
type body struct {
	vm.Code
	// table gives Mono's own rule at an address. It may be nil.
	table  func(addr uint64) unwind.Rule
	places map[unwind.PC]*place
}

type place struct {
	spot vm.Spot
	rule *unwind.Rule
}

func newBody(name, tier string, text isa.Bytes, table func(uint64) unwind.Rule) *body {
	return &body{
		Code: vm.Code{
			Module: module, Function: vm.Function{Name: name}, Tier: tier,
			Start: text.Addr, End: text.Addr + uint64(len(text.Data)), Bytes: text.Data, LocalCalls: true,
		},
		table: table, places: map[unwind.PC]*place{},
	}
}

// At implements flow.Binary.
func (b *body) At(addr uint64) []byte { return isa.Bytes{Addr: b.Start, Data: b.Bytes}.At(addr) }

// A routine is a body as the analysis of instructions sees it.
type routine struct{ *body }

func (r routine) Function(uint64) (flow.Function, bool) {
	return flow.Function{Start: r.Start, End: r.End, Called: true}, true
}

func (routine) Callee(*isa.Insn) flow.Callee { return flow.Callee{} }

// rules makes and interns those of one process.
type rules struct {
	set      *isa.Set
	interned map[unwind.Rule]*unwind.Rule
}

func newRules(a *arch.Arch) rules { return rules{flow.SetFor(a, 0), map[unwind.Rule]*unwind.Rule{}} }

func (r rules) intern(rule unwind.Rule) *unwind.Rule {
	if r.interned[rule] == nil {
		r.interned[rule] = new(rule)
	}
	return r.interned[rule]
}

// placeIn returns what is known of a pc in a body.
func (r rules) placeIn(b *body, pc unwind.PC) *place {
	p := b.places[pc]
	if p == nil {
		p = &place{vm.Spot{Code: &b.Code, PC: pc, Positions: []vm.Position{{Function: b.Function}}}, r.intern(r.find(b, pc))}
		b.places[pc] = p
	}
	return p
}

func (r rules) find(b *body, pc unwind.PC) unwind.Rule {
	code := flow.New(r.set, routine{b})
	switch {
	case pc.Returning && !code.FollowsCall(pc):
		// Mono forges such a call to turn a fault into an exception, and moves sp as well.
		return unwind.Rule{End: unwind.NoCall}
	case b.table == nil:
		return analyze(code, pc)
	}
	rule := b.table(pc.Lookup())
	if pc.Returning {
		return rule
	}
	exact, ok := r.atEdge(code, b, pc)
	if exact.Method = rule.Method; !ok || exact == rule {
		return rule
	}
	exact.Method = unwind.ByInstructions
	return exact
}

// atEdge returns the rule where a frame is being built or taken down. Only the x86-64
// JIT says where an epilogue is, and on arm64 a large frame is described too late.
func (r rules) atEdge(code *flow.Analyzer, b *body, pc unwind.PC) (unwind.Rule, bool) {
	const prologue = 24
	leaves := r.isLeaving(b, pc.Addr)
	if r.set.Arch.HasLink && (leaves || pc.Addr-b.Start < prologue) {
		function, _ := routine{b}.Function(pc.Addr)
		if rule, ok := code.FromSP(pc, function); ok {
			return rule, true
		}
	}
	if !leaves {
		return unwind.Rule{}, false
	}
	return code.Epilogue(pc)
}

// isLeaving reports whether some code goes straight on to a return or a computed jump.
func (r rules) isLeaving(b *body, addr uint64) bool {
	const longest = 16
	for range longest {
		in := r.set.Decode(b, addr)
		if in.Flow != isa.Next {
			return (in.Flow == isa.Return || in.Flow == isa.Indirect) && !r.endsFinally(b, addr)
		}
		addr += uint64(in.Size)
	}
	return false
}

// endsFinally reports whether a return is that of a finally clause. A method calls its
// own, but they run in its frame.
func (r rules) endsFinally(b *body, addr uint64) bool {
	if r.set.Arch.HasLink {
		return bytes.HasPrefix(b.At(addr), []byte{0xc0, 0x03, 0x1f, 0xd6}) // br x30, where a method has ret
	}
	// mov rsp, [rbp+N], with either size of N
	return bytes.HasPrefix(b.At(addr-4), []byte{0x48, 0x8b, 0x65}) || bytes.HasPrefix(b.At(addr-7), []byte{0x48, 0x8b, 0xa5})
}

// analyze does not fall back on fp, which in Mono's code is a register like any other.
func analyze(code *flow.Analyzer, pc unwind.PC) unwind.Rule {
	if rule := code.Rule(pc); rule.Method != unwind.ByFramePointer {
		return rule
	}
	return unwind.Rule{End: unwind.NoRule}
}
