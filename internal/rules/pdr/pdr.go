// Package pdr reads MIPS's procedure descriptors, which survive stripping. Each
// gives a function's start, and its frame as it is where it makes a call.
package pdr

import (
	"cmp"
	"slices"
	"sort"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// A Table is a .pdr section, in order of address.
type Table []Procedure

// A Procedure is one descriptor.
type Procedure struct {
	Start uint64

	saved arch.RegSet
	// highest is where the highest saved register is, from the CFA.
	highest   int32
	frameSize int32
	frameReg  arch.Reg
}

// Parse reads a section. Its addresses have only 32 bits, so they take the rest
// from textAddr, the start of the code.
func Parse(a *arch.Arch, section []byte, textAddr uint64, isCode func(addr uint64) bool) Table {
	const recordSize = 32
	var t Table
	for r := wire.At(section, 0, a.BigEndian); r.Len() >= recordSize; {
		p := Procedure{Start: textAddr + uint64(r.U32()-uint32(textAddr)), saved: arch.RegSet(r.U32()), highest: int32(r.U32())}
		r.Skip(8) // the same for floating-point registers
		p.frameSize, p.frameReg = int32(r.U32()), arch.Reg(r.U32()%arch.MaxRegs)
		r.Skip(4) // the register of the return address
		if isCode(p.Start) {
			t = append(t, p)
		}
	}
	slices.SortFunc(t, func(a, b Procedure) int { return cmp.Compare(a.Start, b.Start) })
	return t
}

// Find returns the last procedure that starts at or before addr, and the start
// of the next or zero. Code without a descriptor may lie between the two.
func (t Table) Find(addr uint64) (p Procedure, next uint64, ok bool) {
	i := sort.Search(len(t), func(i int) bool { return t[i].Start > addr })
	if i == 0 {
		return Procedure{}, 0, false
	}
	if i < len(t) {
		next = t[i].Start
	}
	return t[i-1], next, true
}

// Rule returns the rule at the procedure's calls. It is a guess, as nothing says
// where the procedure ends. Its End is NoRule for a procedure that makes none.
func (p Procedure) Rule(a *arch.Arch) unwind.Rule {
	if !p.saved.Has(a.Link) || p.frameSize <= 0 {
		return unwind.Rule{End: unwind.NoRule}
	}
	rule := unwind.Rule{Method: unwind.ByPdr, Guess: true, CFA: unwind.Loc{Kind: unwind.IsReg, Base: p.frameReg, Offset: p.frameSize}}
	loc := unwind.Loc{Kind: unwind.AtCFA, Offset: p.highest}
	for _, reg := range slices.Backward(slices.Collect(p.saved.All())) {
		if reg == a.Link {
			rule.PC = loc
		} else {
			rule.SetReg(reg, loc)
		}
		loc.Offset -= int32(a.WordSize)
	}
	return rule
}
