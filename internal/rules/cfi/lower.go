package cfi

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// lower turns the machine's row into a Rule.
func (m *machine) lower() unwind.Rule {
	if m.cie.returnColumn >= arch.MaxRegs {
		return unwind.Rule{End: unwind.BadRule}
	}
	returnReg := arch.Reg(m.cie.returnColumn)
	if m.row.columns[returnReg].kind == unwind.Undefined {
		return unwind.Rule{End: unwind.Root}
	}

	rule := unwind.Rule{Method: unwind.ByCFI}
	if m.cie.signalFrame {
		rule.Method, rule.Interrupts = unwind.BySignalFrame, true
	}
	rule.CFA = m.loc(&rule, m.row.cfa)
	rule.PC = m.loc(&rule, m.row.columns[returnReg])
	if m.arch.HasLink && (rule.PC.Kind == unwind.Same || m.popped(m.row.columns[returnReg])) {
		rule.PC = unwind.Loc{Kind: unwind.IsReg, Base: returnReg}
	}
	for _, needed := range []unwind.Loc{rule.CFA, rule.PC} {
		if needed.Kind == unwind.Same || needed.Kind == unwind.Undefined {
			return unwind.Rule{End: unwind.BadRule}
		}
	}
	for reg := range arch.Reg(arch.MaxRegs) {
		if c := m.row.columns[reg]; c.kind != unwind.Same && reg != returnReg && !m.popped(c) {
			rule.SetReg(reg, m.loc(&rule, c))
		}
	}
	return rule
}

// popped reports whether an epilogue has already reloaded a saved register.
// Compilers leave its rule in place, pointing below sp, where a sample has no
// bytes and a collector must not write. A save in the red zone is below sp as
// well, but sp has never been below it.
func (m *machine) popped(c column) bool {
	cfa := m.row.cfa
	return c.kind == unwind.AtCFA && cfa.kind == unwind.IsReg && cfa.base == m.arch.SP &&
		cfa.offset < -c.offset && -c.offset <= m.row.deepest
}

func (m *machine) loc(rule *unwind.Rule, c column) unwind.Loc {
	if c.kind != unwind.AtExpr && c.kind != unwind.IsExpr {
		return unwind.Loc{Kind: c.kind, Base: c.base, Offset: c.offset}
	}
	r := wire.At(m.section, uint64(c.offset), m.arch.BigEndian)
	program := r.Bytes(uint64(c.length))
	if loc, ok := m.simplify(c.kind, program); ok {
		return loc
	}
	return rule.Expr(c.kind, program)
}

// simplify recognises "register + offset", with or without a final load. Signal
// frames and realigned stacks need nothing more.
func (m *machine) simplify(kind unwind.LocKind, program []byte) (unwind.Loc, bool) {
	const opDeref, opBreg0 = 0x06, 0x70
	r := wire.At(program, 0, m.arch.BigEndian)
	base, offset := arch.Reg(r.U8()-opBreg0), r.SLEB()
	if r.Failed() || base >= arch.MaxRegs || base == m.arch.PC || int64(int32(offset)) != offset {
		return unwind.Loc{}, false
	}
	loc := unwind.Loc{Kind: unwind.AtReg, Base: base, Offset: int32(offset)}
	if r.Len() == 0 && kind == unwind.IsExpr {
		loc.Kind = unwind.IsReg
	}
	return loc, r.Len() == 0 || kind == unwind.IsExpr && r.Len() == 1 && r.U8() == opDeref
}
