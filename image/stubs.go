package image

import (
	"debug/elf"

	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/isa/x86"
)

// A stub is an entry of a procedure linkage table.
type stub struct {
	x86.Stub
	start, end uint64
	section    string
}

// stubAt decodes the stub that holds addr, as far as addr.
func (im *Image) stubAt(addr uint64) (stub, bool) {
	if im.file.Machine != elf.EM_X86_64 {
		return stub{}, false
	}
	for _, s := range im.file.Sections {
		if addr-s.Addr >= s.Size || s.Flags&elf.SHF_EXECINSTR == 0 {
			continue
		}
		switch s.Name {
		case ".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt":
		default:
			return stub{}, false
		}
		// Entries take 16 bytes, but a lone jump takes 8 in the tables that
		// have no lazy binding. The section's header does not always say which.
		code, size := im.file.Raw(s), uint64(16)
		if len(code) >= 8 && code[0] == 0xff && code[1] == 0x25 && code[6] != 0x68 {
			size = 8
		}
		offset := (addr - s.Addr) / size * size
		if offset+size > uint64(len(code)) {
			break
		}
		start := s.Addr + offset
		return stub{x86.DecodeStub(code[offset:], int(size), start, addr), start, start + size, s.Name}, true
	}
	return stub{}, false
}

// stubSymbol names a stub after the function that it leads to.
func (im *Image) stubSymbol(addr uint64) (Symbol, bool) {
	s, ok := im.stubAt(addr)
	if !ok {
		return Symbol{}, false
	}
	symbol := Symbol{Name: s.section, Start: Addr(s.start), End: Addr(s.end)}
	rel := im.stubSlots.get()[s.Slot]
	name := rel.Symbol()
	if rel.Kind == uint32(elf.R_X86_64_IRELATIVE) {
		// The slot gets what an ifunc resolver returns, and that has the name.
		resolver, _ := findSymbol(im.symbolTables(), rel.Addend)
		name = resolver.Name
	}
	if name != "" {
		symbol.Name = name + "@plt"
	}
	return symbol, true
}

// loadStubSlots finds what goes into each GOT slot that a stub can use.
func (im *Image) loadStubSlots() map[uint64]elffile.Relocation {
	slots := map[uint64]elffile.Relocation{}
	for rel := range im.file.Relocations(false) {
		if kind := elf.R_X86_64(rel.Kind); kind == elf.R_X86_64_JMP_SLOT || kind == elf.R_X86_64_GLOB_DAT || kind == elf.R_X86_64_IRELATIVE {
			slots[rel.Addr] = rel
		}
	}
	return slots
}
