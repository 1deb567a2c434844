package image

import (
	"debug/elf"
	"fmt"

	"github.com/unspool/unspool/internal/format/gopcln"
	"github.com/unspool/unspool/internal/isa/x86"
	"github.com/unspool/unspool/internal/rules/cfi"
	"github.com/unspool/unspool/internal/rules/gopcsp"
	"github.com/unspool/unspool/internal/rules/prologue"
	"github.com/unspool/unspool/unwind"
)

// Rule returns the way from the frame at addr to its caller. Set returning if
// addr is a return address. The Rule is never nil, and equal Rules are the same
// pointer.
func (im *Image) Rule(addr Addr, returning bool) *unwind.Rule { return im.rule(addr, returning, true) }

// RuleIfLoaded is Rule, but returns nil where Rule would first have to load a
// table. A caller that must not stall can then call Rule on another goroutine.
func (im *Image) RuleIfLoaded(addr Addr, returning bool) *unwind.Rule {
	return im.rule(addr, returning, false)
}

func (im *Image) rule(addr Addr, returning, wait bool) *unwind.Rule {
	rule := unwind.Rule{End: unwind.UnsupportedArch}
	if im.arch != nil && !im.guard(func() { rule = im.findRule(unwind.PC{Addr: uint64(addr), Returning: returning}, wait) }) {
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
	if !wait && (!im.ehFrame.ready() || !im.goTable.ready()) {
		return unwind.Rule{}
	}
	goTable, ehFrame := im.goTable.get(), im.ehFrame.get()
	if rule := gopcsp.Rule(im.arch, goTable, addr); rule.End != unwind.NoRule {
		return rule
	}
	// Some linkers describe their stubs with a table, some with none, and some
	// with one that is wrong.
	if stub, ok := im.stubAt(addr); ok && stub.Reached {
		return prologue.Pushed(stub.Pushed)
	}
	if rule := ehFrame.Rule(addr); rule.End != unwind.NoRule {
		return rule
	}

	if !wait && (!im.debugFrame.ready() || !im.localSymbols.ready()) {
		return unwind.Rule{}
	}
	debugFrame, symbols := im.debugFrame.get(), im.localSymbols.get()
	if rule := debugFrame.Rule(addr); rule.End != unwind.NoRule && !x86.IsSigreturn(im.file.At(pc.Addr)) {
		return rule
	}
	if im.inEntryCode(addr) {
		return unwind.Rule{End: unwind.Root}
	}
	var before []byte
	symbol, startKnown := findSymbol(symbols, addr)
	if startKnown = startKnown && symbol.Sized; startKnown {
		before = im.file.At(symbol.Start)
		before = before[:min(pc.Addr-symbol.Start, uint64(len(before)))]
	}
	return prologue.Rule(pc, before, im.file.At(pc.Addr), startKnown)
}

// inEntryCode reports whether addr is in the instructions that the kernel
// starts a process at. The dynamic linker's have no table.
func (im *Image) inEntryCode(addr uint64) bool {
	const longest = 96 // glibc's take 70 bytes, and musl's 22
	entry := im.file.Entry
	if addr-entry >= longest || entry == 0 {
		return false
	}
	// Linkers give a plain library an entry point that nothing starts at.
	if _, isLinked := im.file.Dynamic(elf.DT_NEEDED); isLinked && im.file.Segment(elf.PT_INTERP) == nil {
		return false
	}
	if symbol, ok := findSymbol(im.localSymbols.get(), addr); ok && symbol.Sized && symbol.Start != entry {
		return false
	}
	if _, _, described := im.ehFrame.get().Bounds(entry); described {
		return false
	}
	next, ok := im.ehFrame.get().NextStart(entry)
	return !ok || addr < next
}

// FollowsCall reports whether a call instruction can end at addr.
func (im *Image) FollowsCall(addr Addr) (follows bool) {
	im.guard(func() {
		for size := uint64(x86.MaxCallSize); size > 0 && !follows; size-- {
			if code := im.file.At(uint64(addr) - size); uint64(len(code)) >= size {
				follows = x86.EndsWithCall(code[:size])
				return
			}
		}
	})
	return follows
}

func (im *Image) loadEHFrame() *cfi.Table {
	if im.arch == nil {
		return nil
	}
	var frames, header cfi.Section
	if p := im.file.Segment(elf.PT_GNU_EH_FRAME); p != nil {
		header = cfi.Section{Data: im.file.Range(p.Off, p.Filesz), Addr: p.Vaddr}
	}
	if s := im.file.Section(".eh_frame"); s != nil {
		frames = cfi.Section{Data: im.file.Raw(s), Addr: s.Addr}
	} else if frames.Addr, _ = cfi.ParseHeader(im.arch, header); frames.Addr != 0 {
		frames.Data = im.file.At(frames.Addr)
	}
	// Lookups happen between samples, where they must not wait for the disk.
	im.file.Prefetch(header.Data, frames.Data)
	return cfi.EHFrame(im.arch, frames, header)
}

func (im *Image) loadDebugFrame() *cfi.Table {
	file := im.file
	if file.Section(".debug_frame") == nil {
		file = im.finder.Local()
	}
	if file == nil || im.arch == nil {
		return nil
	}
	data, err := file.Contents(file.Section(".debug_frame"))
	if err != nil {
		im.report(err)
		return nil
	}
	return cfi.DebugFrame(im.arch, data, im.file.IsCode)
}

func (im *Image) loadGoTable() *gopcln.Table {
	if !gopcln.InFile(im.file) {
		return nil
	}
	table, err := gopcln.Open(im.file)
	if err != nil {
		im.report(fmt.Errorf("%s: %w", im.Path(), err))
	}
	return table
}
