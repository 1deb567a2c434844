// Package gopcsp lowers the frame sizes in Go's function table to unwind Rules.
package gopcsp

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/gopcln"
	"github.com/unspool/unspool/unwind"
)

// Rule returns the rule at addr. Its End is NoRule if addr is not Go code.
func Rule(a *arch.Arch, table *gopcln.Table, addr uint64) unwind.Rule {
	f, found := table.Find(addr)
	if !found || a.HasLink {
		return unwind.Rule{End: unwind.NoRule}
	}
	size, found := f.FrameSize(addr)
	switch {
	case !found:
		return unwind.Rule{End: unwind.NoRule}
	// Go's tracebacks end at sigtramp, but a signal frame is behind it.
	case f.Outermost && f.Name != "runtime.sigtramp":
		return unwind.Rule{End: unwind.Root}
	case f.WritesSP && addr != f.Entry, stacksOn[f.Name]:
		return unwind.Rule{End: unwind.StackSwitch}
	}

	word := int32(a.WordSize)
	rule := unwind.Rule{
		Method:     unwind.ByGoTable,
		Interrupts: injected[f.Name],
		CFA:        unwind.Loc{Kind: unwind.IsReg, Base: a.SP, Offset: size + word},
		PC:         unwind.Loc{Kind: unwind.AtCFA, Offset: -word},
	}
	// Go's convention preserves no register but the frame pointer, which is the
	// first thing in any frame.
	for reg := range (a.CalleeSaved &^ arch.SetOf(a.FP)).All() {
		rule.SetReg(reg, unwind.Loc{Kind: unwind.Undefined})
	}
	if size >= word {
		rule.SetReg(a.FP, unwind.Loc{Kind: unwind.AtCFA, Offset: -2 * word})
	}
	return rule
}

// injected are the functions that a signal handler makes the interrupted
// instruction appear to call.
var injected = map[string]bool{"runtime.asyncPreempt": true, "runtime.sigpanic": true, "runtime.sigpanic0": true, "runtime.debugCallV2": true}

// stacksOn are the functions whose frames the runtime forges, so that what lies
// behind them is not their caller.
var stacksOn = map[string]bool{"runtime.cgocallback": true}
