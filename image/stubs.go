package image

import (
	"debug/elf"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/names"
)

// A stub is an entry of a procedure linkage table.
type stub struct {
	isa.Stub
	section string
}

func (im *Image) findStubTables() {
	for _, name := range []string{".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt", ".MIPS.stubs"} {
		if s := im.file.Section(name); s != nil {
			im.stubTables = append(im.stubTables, s)
		}
	}
}

// stubAt decodes the stub that holds addr, as far as addr.
func (im *Image) stubAt(addr uint64) (stub, bool) {
	for _, s := range im.stubTables {
		if addr-s.Addr < s.Size {
			decoded, ok := im.set.Stub(im.file, s.Addr, addr)
			return stub{decoded, s.Name}, ok
		}
	}
	return stub{}, false
}

// stubSymbol names a stub after the function that it leads to.
func (im *Image) stubSymbol(addr uint64) (Symbol, bool) {
	s, ok := im.stubAt(addr)
	if !ok {
		return Symbol{}, false
	}
	symbol := Symbol{Name: s.section, Start: Addr(s.Start), End: Addr(s.End)}
	if name := im.stubTarget(s); name != "" {
		symbol.Name = name + names.StubSuffix
	}
	return symbol, true
}

func (im *Image) stubTarget(s stub) string {
	if s.Symbol != 0 {
		return im.file.DynamicSymbolName(uint64(s.Symbol))
	}
	return im.slotName(s.Slot)
}

// slotName returns the function that the dynamic linker puts in a GOT slot.
func (im *Image) slotName(slot uint64) string {
	if im.arch.Family == arch.FamilyMIPS64 {
		// The global part of its GOT has no relocations, but follows the symbols.
		got, _ := im.file.Dynamic(elf.DT_PLTGOT)
		locals, dynamic := im.file.Dynamic(elf.DT_MIPS_LOCAL_GOTNO)
		first, _ := im.file.Dynamic(elf.DT_MIPS_GOTSYM)
		if index := (slot - got) / uint64(im.arch.WordSize); dynamic && index >= locals {
			return im.file.DynamicSymbolName(first + index - locals)
		}
		return ""
	}
	rel, ok := im.stubSlots.get()[slot]
	if name := rel.Symbol(); name != "" || !ok {
		return name
	}
	// The slot gets what an ifunc resolver returns, and that has the name.
	resolver, _ := findSymbol(im.symbolTables(), rel.Addend&^im.arch.ThumbBit)
	return resolver.Name
}

// slotRelocations are the kinds that fill a GOT slot with a function's address.
var slotRelocations = map[arch.Family][3]uint32{
	arch.FamilyAMD64: {uint32(elf.R_X86_64_JMP_SLOT), uint32(elf.R_X86_64_GLOB_DAT), uint32(elf.R_X86_64_IRELATIVE)},
	arch.FamilyARM64: {uint32(elf.R_AARCH64_JUMP_SLOT), uint32(elf.R_AARCH64_GLOB_DAT), uint32(elf.R_AARCH64_IRELATIVE)},
	arch.FamilyARM:   {uint32(elf.R_ARM_JUMP_SLOT), uint32(elf.R_ARM_GLOB_DAT), uint32(elf.R_ARM_IRELATIVE)},
}

func (im *Image) loadStubSlots() map[uint64]elffile.Relocation {
	slots, kinds := map[uint64]elffile.Relocation{}, slotRelocations[im.arch.Family]
	for rel := range im.file.Relocations(false) {
		if rel.Kind == kinds[0] || rel.Kind == kinds[1] || rel.Kind == kinds[2] {
			slots[rel.Addr] = rel
		}
	}
	return slots
}
