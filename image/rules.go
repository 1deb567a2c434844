package image

import (
	"debug/elf"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/rules/cfi"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/rules/gopcsp"
	"github.com/unspool/unspool/unwind"
)

// Rule returns the way from the frame at pc, which holds a link-time address, to
// its caller. The Rule is never nil, and equal Rules are the same pointer.
func (im *Image) Rule(pc unwind.PC) *unwind.Rule {
	return im.intern(func() unwind.Rule { return im.findRule(pc, true) })
}

// RuleIfLoaded is Rule, but returns nil where Rule would first have to load a
// table. A caller that must not stall can then call Rule on another goroutine.
func (im *Image) RuleIfLoaded(pc unwind.PC) *unwind.Rule {
	return im.intern(func() unwind.Rule { return im.findRule(pc, false) })
}

// TableRule returns what the binary's own tables say at pc, right or wrong, which
// is what other unwinders go by. Its End is NoRule if they say nothing.
func (im *Image) TableRule(pc unwind.PC) *unwind.Rule {
	return im.intern(func() unwind.Rule {
		addr := pc.Lookup()
		rule := gopcsp.Rule(im.arch, im.goTable.get(), addr)
		for _, table := range []*lazy[*cfi.Table]{&im.ehFrame, &im.debugFrame} {
			if rule.End == unwind.NoRule {
				rule, _ = table.get().Rule(addr)
			}
		}
		if rule.End == unwind.NoRule && pc.Returning {
			rule = im.exidx().Rule(addr)
		}
		return rule
	})
}

// RuleFromSP is Rule for a frame of which only sp is known. It reads the size of
// the frame off the function's instructions, and returns nil if that fails.
func (im *Image) RuleFromSP(pc unwind.PC) *unwind.Rule {
	usual := im.Rule(pc)
	return im.intern(func() unwind.Rule {
		function, known := analyzed{im}.Function(pc.Lookup())
		if !known {
			return unwind.Rule{}
		}
		// The two disagree if the analysis started in a cold part, say.
		rule, ok := im.analyzer.FromSP(pc, function)
		if fp := im.arch.FP; !ok || rule.PC != usual.PC || rule.Reg(fp) != usual.Reg(fp) {
			return unwind.Rule{}
		}
		return rule
	})
}

// intern returns nil for the zero Rule.
func (im *Image) intern(find func() unwind.Rule) *unwind.Rule {
	rule := unwind.Rule{End: unwind.UnsupportedArch}
	if im.arch != nil && !im.guard(func() { rule = find() }) {
		rule = unwind.Rule{End: unwind.NoBinary}
	}
	if rule == (unwind.Rule{}) {
		return nil
	}
	im.mu.Lock()
	defer im.mu.Unlock()
	interned := im.rules[rule]
	if interned == nil {
		interned = new(rule)
		im.rules[rule] = interned
	}
	return interned
}

// findRule tries each source of rules, the most trusted first. Damage in one
// ends the walk, as the next would only be guessing. The zero Rule means that a
// table must be loaded first.
func (im *Image) findRule(pc unwind.PC, wait bool) unwind.Rule {
	addr := pc.Lookup()
	if !wait && (!im.ehFrame.ready() || !im.goTable.ready() || im.isDart && !im.localSymbols.ready()) {
		return unwind.Rule{}
	}
	goTable, ehFrame := im.goTable.get(), im.ehFrame.get()
	if im.isDart {
		return im.dartRule(pc)
	}
	if rule := gopcsp.Rule(im.arch, goTable, addr); rule.Method == unwind.ByInstructions {
		if !wait && !im.localSymbols.ready() {
			return unwind.Rule{}
		}
		im.localSymbols.get()
		return im.analyzer.Rule(pc)
	} else if rule.End != unwind.NoRule {
		// On MIPS, Go's frame sizes are a few instructions late in an epilogue.
		if im.arch.Family == arch.FamilyMIPS64 && !pc.Returning && rule.End == unwind.Unstopped && !rule.Interrupts {
			if exact, ok := im.analyzer.Epilogue(pc); ok {
				rule.CFA, rule.PC = exact.CFA, exact.PC
			}
		}
		return rule
	}
	// Some linkers describe their stubs with a table, some with none, and some
	// with one that is wrong.
	if stub, ok := im.stubAt(addr); ok && !pc.Returning {
		return flow.InStub(im.arch, stub.Stub)
	}
	rule, entry := ehFrame.Rule(addr)
	if im.settles(&rule, entry, pc) {
		return rule
	}

	if !wait && (!im.debugFrame.ready() || !im.localSymbols.ready() || !im.procedures.ready()) {
		return unwind.Rule{}
	}
	im.localSymbols.get()
	im.procedures.get()
	if debugFrame := im.debugFrame.get(); rule.End == unwind.NoRule {
		rule, entry = debugFrame.Rule(addr)
	}
	rule = im.consultInstructions(pc, rule, entry)
	// On arm, GCC saves no registers in a function that cannot return, and its
	// tables then claim that they are unchanged.
	if im.arch.Family == arch.FamilyARM && (rule.Method == unwind.ByCFI || rule.Method == unwind.ByExidx) {
		im.analyzer.ForgetUnsaved(pc, &rule)
	}
	return rule
}

// settles reports whether a table's rule can be taken without a look at the code.
func (im *Image) settles(rule *unwind.Rule, entry cfi.Entry, pc unwind.PC) bool {
	switch {
	case rule.End == unwind.NoRule || pc.Returning && pc.Addr >= entry.End && rule.End == unwind.Unstopped:
		return false
	case im.arch.Family != arch.FamilyAMD64:
		return false
	}
	return rule.End != unwind.Unstopped || rule.Interrupts || !entry.Blanket
}

// consultInstructions improves on what a table says, which may be nothing.
func (im *Image) consultInstructions(pc unwind.PC, table unwind.Rule, entry cfi.Entry) unwind.Rule {
	code := im.analyzer
	if rule, ok := code.SignalRule(pc); ok {
		return rule
	}
	switch {
	case im.inStartup(pc.Lookup()):
		return unwind.Rule{End: unwind.Root}
	case table.End == unwind.Root && !pc.Returning && im.file.Entry < pc.Addr && entry.Start == im.file.Entry:
		return code.Rule(pc) // glibc's _start shares its entry with a stub that jumps to main
	case table.End != unwind.Unstopped && table.End != unwind.NoRule:
		return table
	case pc.Returning && !code.FollowsCall(pc):
		if im.startsFiber(pc) {
			return unwind.Rule{End: unwind.Root}
		}
		if table.End == unwind.NoRule || pc.Addr >= entry.End {
			return unwind.Rule{End: unwind.NoCall}
		}
		return table
	case table.End == unwind.NoRule:
		return im.ruleWithoutCFI(pc)
	case table.PC.Kind == unwind.AtCFA && table.PC.Offset >= 0:
		// No frame is above its CFA. glibc's lazy binder for arm64 says so, as it
		// does not count what the stub has pushed.
		if rule := code.Rule(pc); rule.Method == unwind.ByInstructions {
			return rule
		}
	case entry.Blanket, !pc.Returning && (im.arch.Family == arch.FamilyARM || im.arch.Family == arch.FamilyMIPS64):
		// One row cannot be true all through a function that has a frame. And on
		// arm and MIPS, compilers make their tables exact only in its body.
		if rule := code.Rule(pc); rule.End == unwind.Root || rule.End == unwind.Unstopped && !rule.Guess && !sameFrame(&rule, &table) {
			return rule
		}
	case !pc.Returning:
		// Older compilers describe no epilogue.
		if rule, ok := code.Epilogue(pc); ok && !sameFrame(&rule, &table) {
			return rule
		}
	}
	return table
}

func sameFrame(a, b *unwind.Rule) bool { return a.CFA == b.CFA && a.PC == b.PC }

func (im *Image) ruleWithoutCFI(pc unwind.PC) unwind.Rule {
	if pc.Returning {
		if rule := im.exidx().Rule(pc.Lookup()); rule.End != unwind.NoRule {
			return rule
		}
	}
	rule := im.analyzer.Rule(pc)
	if p, _, ok := im.procedures.get().Find(pc.Lookup()); ok && pc.Returning && (rule.End == unwind.NoRule || rule.Method == unwind.ByFramePointer) {
		if described := p.Rule(im.arch); described.End != unwind.NoRule {
			return described
		}
	}
	return rule
}

// inStartup reports whether addr is in the instructions that the kernel starts a
// process at, which often have no table.
func (im *Image) inStartup(addr uint64) bool {
	const longest = 256
	entry := im.file.Entry
	if addr-entry&^im.arch.ThumbBit >= longest || entry == 0 {
		return false
	}
	// Linkers give a plain library an entry point that nothing starts at.
	_, needsLibraries := im.file.Dynamic(elf.DT_NEEDED)
	_, isLibrary := im.file.Dynamic(elf.DT_SONAME)
	if needsLibraries && im.file.Segment(elf.PT_INTERP) == nil {
		return false
	}
	return addr < im.analyzer.Startup(entry, isLibrary && !needsLibraries)
}

// startsFiber reports whether pc is the return address that makecontext gives
// the function of a fiber, which has no caller.
func (im *Image) startsFiber(pc unwind.PC) bool {
	return im.analyzer.StartsFiber(pc.Value(), func(callee flow.Callee) string {
		if symbol, ok := findSymbol(im.localSymbols.get(), callee.Addr&^im.arch.ThumbBit); ok && callee.Name == "" {
			return symbol.Name
		}
		return callee.Name
	})
}

// FollowsCall reports whether pc, which holds a link-time address, can be a
// return address: a call ends there, or the kernel or makecontext plants it.
func (im *Image) FollowsCall(pc unwind.PC) (follows bool) {
	if im.arch == nil {
		return false
	}
	im.guard(func() {
		if follows = im.analyzer.FollowsCall(pc); !follows {
			_, follows = im.analyzer.SignalRule(pc)
			follows = follows || im.startsFiber(pc)
		}
	})
	return follows
}
