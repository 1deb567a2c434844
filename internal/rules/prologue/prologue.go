// Package prologue makes unwind Rules for x86-64 code that no table covers,
// from its instructions and from the frame-pointer convention.
package prologue

import (
	"bytes"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa/x86"
	"github.com/unspool/unspool/unwind"
)

const word = 8

// Pushed is the rule of code that has pushed so many words since its entry, and
// has changed no callee-saved register.
func Pushed(words int) unwind.Rule {
	return unwind.Rule{
		Method: unwind.ByInstructions,
		CFA:    unwind.Loc{Kind: unwind.IsReg, Base: arch.RSP, Offset: int32(words+1) * word},
		PC:     unwind.Loc{Kind: unwind.AtCFA, Offset: -word},
	}
}

// FramePointer is the rule of code in which rbp points at the saved rbp and the
// return address. Where the other registers went is not known.
func FramePointer() unwind.Rule {
	rule := unwind.Rule{
		Method: unwind.ByFramePointer,
		Guess:  true,
		CFA:    unwind.Loc{Kind: unwind.IsReg, Base: arch.RBP, Offset: 2 * word},
		PC:     unwind.Loc{Kind: unwind.AtCFA, Offset: -word},
	}
	for reg := range arch.AMD64.CalleeSaved.All() {
		rule.SetReg(reg, unwind.Loc{Kind: unwind.Undefined})
	}
	rule.SetReg(arch.RBP, unwind.Loc{Kind: unwind.AtCFA, Offset: -2 * word})
	return rule
}

// sigcontext lists the registers in the order of the kernel's struct sigcontext.
var sigcontext = [...]arch.Reg{
	arch.R8, arch.R9, arch.R10, arch.R11, arch.R12, arch.R13, arch.R14, arch.R15,
	arch.RDI, arch.RSI, arch.RBP, arch.RBX, arch.RDX, arch.RAX, arch.RCX, arch.RSP, arch.RIP,
}

// SignalFrame is the rule of the code that a signal handler returns to. There,
// sp points at the ucontext that the kernel saved.
func SignalFrame() unwind.Rule {
	const contextOffset = 40 // uc_flags, uc_link and uc_stack come first
	rule := unwind.Rule{Method: unwind.BySignalFrame, Interrupts: true}
	for i, reg := range sigcontext {
		loc := unwind.Loc{Kind: unwind.AtReg, Base: arch.RSP, Offset: contextOffset + int32(i)*word}
		switch reg {
		case arch.RSP:
			rule.CFA = loc
		case arch.RIP:
			rule.PC = loc
		default:
			rule.SetReg(reg, loc)
		}
	}
	return rule
}

// Rule returns the rule at pc, given the code from there on and, if the start
// of the function is known, the code from that start up to pc.
func Rule(pc unwind.PC, before, after []byte, startKnown bool) unwind.Rule {
	switch {
	case x86.IsSigreturn(after):
		return SignalFrame()
	case !pc.Returning && x86.IsReturn(after):
		return Pushed(0)
	case !startKnown:
		return FramePointer()
	}

	// A compiler may schedule other instructions into the prologue.
	const pushRBP, reach = 0x55, 48
	setRBP := []byte{0x48, 0x89, 0xe5} // mov %rsp,%rbp
	before = x86.SkipLandingPad(before)
	switch {
	case len(before) == 0:
		return Pushed(0)
	case before[0] != pushRBP:
	case len(before) == 1:
		return Pushed(1)
	case bytes.Contains(before[:min(reach, len(before))], setRBP):
		return FramePointer()
	}
	// rbp belongs to some caller, or to none. Following it would skip frames.
	return unwind.Rule{End: unwind.NoRule}
}
