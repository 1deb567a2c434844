// Package gopcsp lowers the frame sizes in Go's function table to unwind Rules.
package gopcsp

import (
	"strings"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/gopcln"
	"github.com/unspool/unspool/unwind"
)

// Rule returns the rule at addr. Its End is NoRule if addr is not Go code, and its
// Method is ByInstructions if only those can tell.
func Rule(a *arch.Arch, table *gopcln.Table, addr uint64) unwind.Rule {
	f, found := table.Find(addr)
	if !found {
		return unwind.Rule{End: unwind.NoRule}
	}
	size, found := f.FrameSize(addr)
	switch {
	case !found, strings.HasPrefix(f.Name, "runtime.sigreturn"): // which is a signal frame
		return unwind.Rule{End: unwind.NoRule}
	case f.Name == "crosscall2": // which C calls, and which keeps C's convention
		return unwind.Rule{End: unwind.NoRule, Method: unwind.ByInstructions}
	// Go's tracebacks end at sigtramp, but a signal frame is behind it.
	case f.Outermost && f.Name != "runtime.sigtramp":
		return unwind.Rule{End: unwind.Root}
	}

	rule := unwind.Rule{Method: unwind.ByGoTable, Interrupts: injected[f.Name], CFA: unwind.Loc{Kind: unwind.IsReg, Base: a.SP, Offset: size}}
	// The runtime forges cgocallback's frame, so what lies behind it is not its caller.
	rule.Switches = (f.WritesSP && f.Name != "runtime.morestack_noctxt" || f.Name == "runtime.cgocallback") && addr != f.Entry
	// Go's convention preserves no register but the frame pointer.
	for reg := range a.CalleeSaved.All() {
		rule.SetReg(reg, unwind.Loc{Kind: unwind.Undefined})
	}
	word := int32(a.WordSize)
	switch {
	case !a.HasLink:
		rule.CFA.Offset += word
		rule.PC = unwind.Loc{Kind: unwind.AtCFA, Offset: -word}
		if rule.SetReg(a.FP, unwind.Loc{}); size >= word {
			rule.SetReg(a.FP, unwind.Loc{Kind: unwind.AtCFA, Offset: -2 * word})
		}
		return rule
	case size == 0:
		rule.PC = unwind.Loc{Kind: unwind.IsReg, Base: a.Link}
	default: // the return address is at the bottom of the frame
		rule.PC = unwind.Loc{Kind: unwind.AtReg, Base: a.SP}
	}
	// A function calls this before it has a frame, with its own return address in r3.
	if strings.HasPrefix(f.Name, "runtime.morestack") && f.Name != "runtime.morestackc" {
		rule.SetReg(a.Link, unwind.Loc{Kind: unwind.IsReg, Base: 3})
	}
	if rule.Interrupts {
		// To forge the call, the handler pushed the link register.
		rule.SetReg(a.Link, unwind.Loc{Kind: unwind.AtReg, Base: a.SP, Offset: size})
		if rule.CFA.Offset += word; a.Family == arch.FamilyARM64 {
			rule.CFA.Offset += word // which keeps sp aligned
		}
	}
	return rule
}

// injected are the functions that a signal handler makes the interrupted
// instruction appear to call.
var injected = map[string]bool{"runtime.asyncPreempt": true, "runtime.sigpanic": true, "runtime.sigpanic0": true, "runtime.debugCallV2": true}
