package flow

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/unwind"
)

// Leaf is the rule at a function's first instruction.
func Leaf(a *arch.Arch) unwind.Rule { return InStub(a, isa.Stub{Link: a.Link}) }

// InStub is the rule in an entry of a procedure linkage table.
func InStub(a *arch.Arch, stub isa.Stub) unwind.Rule {
	if !a.HasLink {
		stub.Pushed, stub.LinkBelow = stub.Pushed+int32(a.WordSize), int32(a.WordSize)
	}
	rule := unwind.Rule{
		Method: unwind.ByInstructions,
		CFA:    unwind.Loc{Kind: unwind.IsReg, Base: a.SP, Offset: stub.Pushed},
		PC:     unwind.Loc{Kind: unwind.IsReg, Base: stub.Link},
	}
	if stub.LinkBelow != 0 {
		rule.PC = unwind.Loc{Kind: unwind.AtCFA, Offset: -stub.LinkBelow}
	}
	return rule
}

// FramePointer is the guess that fp points at the saved fp and the return
// address. Where the other registers went is not known.
func FramePointer(a *arch.Arch, thumb bool) unwind.Rule {
	word, fp := int32(a.WordSize), a.FP
	if thumb {
		fp = arch.ThumbFP
	}
	rule := unwind.Rule{
		Method: unwind.ByFramePointer,
		Guess:  true,
		// On arm and arm64, the pair need not be at the top of its frame.
		LosesSP: a.Family == arch.FamilyARM || a.Family == arch.FamilyARM64,
		CFA:     unwind.Loc{Kind: unwind.IsReg, Base: fp, Offset: 2 * word},
		PC:      unwind.Loc{Kind: unwind.AtCFA, Offset: -word},
	}
	if a.Family == arch.FamilyMIPS64 {
		// There, fp points at the bottom of a frame. This is the smallest one.
		rule.CFA.Offset = 32
	}
	for reg := range a.CalleeSaved.All() {
		rule.SetReg(reg, unwind.Loc{Kind: unwind.Undefined})
	}
	rule.SetReg(fp, unwind.Loc{Kind: unwind.AtCFA, Offset: -2 * word})
	return rule
}
