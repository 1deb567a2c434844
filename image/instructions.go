package image

import (
	"debug/elf"
	"strings"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
)

// analyzed is an Image as the analysis of its instructions sees it.
type analyzed struct{ *Image }

func (im *Image) startAnalyzer() {
	// MIPS code reaches its GOT through gp, which points this far into it.
	const gpOffset = 0x7ff0
	var gp uint64
	if got := im.file.Section(".got"); got != nil {
		gp = got.Addr + gpOffset
	}
	im.set = flow.SetFor(im.arch, gp)
	im.analyzer = flow.New(im.set, analyzed{im})
}

// IsThumb reports whether the code at addr is Thumb, for a sample that lacks the
// processor's mode. Without a symbol, it goes by how the words there look.
func (im *Image) IsThumb(addr Addr) (thumb bool) {
	if im.arch != arch.ARM || addr%4 != 0 {
		return im.arch == arch.ARM
	}
	im.guard(func() {
		if symbol, ok := findSymbol(im.localSymbols.get(), uint64(addr)); ok && symbol.Sized {
			thumb = symbol.Thumb()
			return
		}
		if _, isStub := im.stubAt(uint64(addr)); isStub {
			return
		}
		// Nine in ten A32 instructions have the condition "always" in their top
		// four bits, and one in ten pairs of Thumb ones looks the same.
		const words, always = 12, 0xe
		unconditional := 0
		for r, i := im.file.Reader(im.file.At(uint64(addr)-2*words)), 0; i < words; i++ {
			if r.U32()>>28 == always {
				unconditional++
			}
		}
		thumb = unconditional < words/2
	})
	return thumb
}

func (im analyzed) At(addr uint64) []byte { return im.file.At(addr) }

func (im analyzed) Function(addr uint64) (flow.Function, bool) {
	if symbol, ok := findSymbol(im.localSymbols.get(), addr); ok && symbol.Sized {
		return flow.Function{Start: symbol.Start, End: symbol.End, Called: !strings.Contains(symbol.Name, ".cold")}, true
	}
	if start, end, ok := im.ehFrame.get().Bounds(addr); ok {
		return flow.Function{Start: start, End: end}, true
	}
	p, _, ok := im.procedures.get().Find(addr)
	return flow.Function{Start: p.Start, Called: ok}, ok
}

func (im analyzed) Callee(in *isa.Insn) flow.Callee {
	if stub, ok := im.stubAt(in.To &^ im.arch.ThumbBit); ok {
		return flow.Callee{Name: im.stubTarget(stub), IsStub: true}
	}
	if in.Slot == 0 {
		return flow.Callee{Addr: in.To}
	}
	if name := im.slotName(in.Slot); name != "" {
		return flow.Callee{Name: name}
	}
	// Nothing relocates the GOT of a static binary, or the local part of MIPS's.
	if im.arch.Family == arch.FamilyMIPS64 || im.file.Type == elf.ET_EXEC && im.file.Segment(elf.PT_DYNAMIC) == nil {
		if got := im.file.Section(".got"); got != nil && in.Slot-got.Addr < got.Size {
			r := im.file.Reader(im.file.At(in.Slot))
			return flow.Callee{Addr: r.Uint(im.arch.WordSize)}
		}
	}
	return flow.Callee{}
}
