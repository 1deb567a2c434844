package elffile

import (
	"bytes"
	"debug/elf"
	"slices"
)

// CodeSections returns the sections of instructions that have an address.
func (f *File) CodeSections() []*elf.Section {
	return slices.DeleteFunc(slices.Clone(f.Sections), func(s *elf.Section) bool {
		return s.Flags&elf.SHF_EXECINSTR == 0 || s.Addr == 0 || s.Size == 0 || s.Addr+s.Size < s.Addr
	})
}

// Link makes a library of an object that a JIT has loaded. Such an object has the
// address of each section, but its symbols and tables may still be relative to
// those. Link changes the bytes that were passed to New. The library has no segments'
// contents, as an object's instructions are not those that run.
func (f *File) Link() {
	if f.Type == elf.ET_REL {
		symbols := f.table(elf.SHT_SYMTAB)
		f.placeSymbols(&symbols)
		for _, s := range f.Sections {
			if (s.Type == elf.SHT_RELA || s.Type == elf.SHT_REL) && int(s.Info) < len(f.Sections) && !Compressed(f.Sections[s.Info]) {
				f.relocate(f.Sections[s.Info], s, &symbols)
			}
		}
	}
	code := f.CodeSections()
	for _, s := range f.Sections {
		s.Flags &^= elf.SHF_EXECINSTR
	}
	f.Type, f.Entry, f.Progs = elf.ET_DYN, 0, nil
	for _, s := range code {
		if s.Flags |= elf.SHF_EXECINSTR; f.Progs == nil || s.Addr < f.Progs[0].Vaddr {
			f.Progs = []*elf.Prog{{ProgHeader: elf.ProgHeader{Type: elf.PT_LOAD, Flags: elf.PF_X, Vaddr: s.Addr}}}
		}
	}
}

func (f *File) placeSymbols(symbols *symbolTable) {
	word := f.WordSize() // which is also the offset of st_value
	for i := range symbols.len() {
		if e := symbols.entry(i); e.section != elf.SHN_UNDEF && int(e.section) < len(f.Sections) {
			f.put(symbols.entries[int(i)*symbolSize(word)+word:][:word], e.value+f.Sections[e.section].Addr)
		}
	}
}

func (f *File) put(field []byte, value uint64) {
	if len(field) == 8 {
		f.ByteOrder.PutUint64(field, value)
	} else {
		f.ByteOrder.PutUint32(field, uint32(value))
	}
}

type relocationKind struct {
	machine elf.Machine
	number  uint32
}

// dataRelocations are those that DWARF and .eh_frame use.
var dataRelocations = map[relocationKind]struct {
	size     uint64
	relative bool
}{
	{elf.EM_X86_64, uint32(elf.R_X86_64_64)}:       {8, false},
	{elf.EM_X86_64, uint32(elf.R_X86_64_32)}:       {4, false},
	{elf.EM_X86_64, uint32(elf.R_X86_64_PC64)}:     {8, true},
	{elf.EM_X86_64, uint32(elf.R_X86_64_PC32)}:     {4, true},
	{elf.EM_AARCH64, uint32(elf.R_AARCH64_ABS64)}:  {8, false},
	{elf.EM_AARCH64, uint32(elf.R_AARCH64_ABS32)}:  {4, false},
	{elf.EM_AARCH64, uint32(elf.R_AARCH64_PREL64)}: {8, true},
	{elf.EM_AARCH64, uint32(elf.R_AARCH64_PREL32)}: {4, true},
	{elf.EM_ARM, uint32(elf.R_ARM_ABS32)}:          {4, false},
	{elf.EM_ARM, uint32(elf.R_ARM_REL32)}:          {4, true},
}

func (f *File) relocate(target, relocations *elf.Section, symbols *symbolTable) {
	contents := f.Raw(target)
	for r := f.Reader(f.Raw(relocations)); r.Len() >= 2*f.WordSize(); {
		rel := f.readRelocation(&r, relocations, symbols)
		how, known := dataRelocations[relocationKind{f.Machine, rel.Kind}]
		place := f.Reader(contents)
		place.Skip(rel.Addr)
		field := place.Bytes(how.size)
		if !known || place.Failed() {
			continue
		}
		value := rel.Target()
		if inPlace := f.Reader(field); relocations.Type == elf.SHT_REL {
			value += inPlace.Uint(len(field))
		}
		if how.relative {
			value -= target.Addr + rel.Addr
		}
		f.put(field, value)
	}
}

// Variable returns the address of a symbol that the file defines. It is quick for
// a name that the file does not have.
func (f *File) Variable(name string) (addr uint64, ok bool) {
	for _, kind := range []elf.SectionType{elf.SHT_DYNSYM, elf.SHT_SYMTAB} {
		table := f.table(kind)
		if !bytes.Contains(table.names, []byte(name+"\x00")) {
			continue
		}
		for i := range table.len() {
			if e := table.entry(i); e.section != elf.SHN_UNDEF && table.name(e) == name {
				return e.value, true
			}
		}
	}
	return 0, false
}
