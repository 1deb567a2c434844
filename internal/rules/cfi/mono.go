package cfi

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// MonoRule returns the rule at an offset of a method that Mono has compiled. Its
// operations come with no CIE. So that methods can share them, they place the epilogue
// by an offset that is kept elsewhere.
func MonoRule(a *arch.Arch, operations []byte, epilogue, offset uint64) unwind.Rule {
	returnColumn := a.PC
	if a.HasLink {
		returnColumn = a.Link
	}
	m := machine{
		arch: a, section: operations, epilogue: epilogue,
		cie: &cie{codeAlign: 1, dataAlign: -int64(a.WordSize), returnColumn: uint64(returnColumn)},
	}
	m.row.cfa = inRegister(uint64(a.SP))
	if !m.run(pointerReader{Reader: wire.At(operations, 0, a.BigEndian), wordSize: a.WordSize}, offset) {
		return unwind.Rule{End: unwind.BadRule}
	}
	return m.lower()
}

// RuleWithoutEpilogue is Rule for a table that Mono has written. That lacks the offset
// of each epilogue, and so describes it as if it came right after the prologue.
func (t *Table) RuleWithoutEpilogue(addr uint64) (unwind.Rule, Entry) { return t.rule(addr, true) }
