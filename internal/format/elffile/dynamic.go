package elffile

import (
	"debug/elf"
	"iter"

	"github.com/unspool/unspool/internal/wire"
)

// Dynamic returns the value of the first entry of the dynamic segment that has
// a tag.
func (f *File) Dynamic(tag elf.DynTag) (uint64, bool) {
	segment := f.Segment(elf.PT_DYNAMIC)
	if segment == nil {
		return 0, false
	}
	for r := f.Reader(f.Range(segment.Off, segment.Filesz)); r.Len() > 0; {
		found, value := elf.DynTag(r.Uint(f.WordSize())), r.Uint(f.WordSize())
		if found == tag {
			return value, true
		}
		if found == elf.DT_NULL {
			break
		}
	}
	return 0, false
}

// dynamicTable returns the bytes that start at the address under a tag.
func (f *File) dynamicTable(tag elf.DynTag) []byte {
	addr, ok := f.Dynamic(tag)
	if !ok {
		return nil
	}
	return f.At(addr - f.LoadedAt)
}

// dynamicSymbols finds .dynsym and .dynstr in a file without section headers.
func (f *File) dynamicSymbols() (entries, names []byte) {
	entries = f.dynamicTable(elf.DT_SYMTAB)
	size := f.dynamicSymbolCount() * uint64(symbolSize(f.WordSize()))
	return entries[:min(size, uint64(len(entries)))], f.dynamicTable(elf.DT_STRTAB)
}

// dynamicSymbolCount asks the hash tables, as nothing else records it.
func (f *File) dynamicSymbolCount() uint64 {
	if r := f.Reader(f.dynamicTable(elf.DT_HASH)); r.Len() > 0 {
		r.Skip(4)
		return uint64(r.U32())
	}
	// In a GNU hash table, the last symbol ends the chain that starts highest.
	r := f.Reader(f.dynamicTable(elf.DT_GNU_HASH))
	buckets, firstHashed, bloomWords := r.U32(), r.U32(), r.U32()
	r.Skip(4 + uint64(bloomWords)*uint64(f.WordSize()))
	var last uint32
	for ; buckets > 0 && !r.Failed(); buckets-- {
		last = max(last, r.U32())
	}
	if last < firstHashed {
		return uint64(firstHashed)
	}
	for r.Skip(4 * uint64(last-firstHashed)); r.U32()&1 == 0 && !r.Failed(); {
		last++
	}
	return uint64(last) + 1
}

// DynamicSymbolName returns the name of an entry of .dynsym, or "".
func (f *File) DynamicSymbolName(index uint64) string {
	table := f.table(elf.SHT_DYNSYM)
	return table.name(table.entry(index))
}

// A Relocation says what the dynamic linker stores at an address: a symbol's
// address or, if it has none, a value that it derives from Addend.
type Relocation struct {
	Addr   uint64
	Kind   uint32
	Addend uint64

	symbols *symbolTable
	index   uint64
}

// Symbol returns the name of the relocation's symbol, or "".
func (r Relocation) Symbol() string {
	if r.symbols == nil {
		return ""
	}
	return r.symbols.name(r.symbols.entry(r.index))
}

// Target returns what a relocation of a pointer stores, if that is in this file.
func (r Relocation) Target() uint64 {
	if r.symbols == nil {
		return r.Addend
	}
	return r.symbols.entry(r.index).value + r.Addend
}

// Relocations yields the relocations that are applied at load time.
// A large library has a million that only add its load address. Unless
// withRelative is set, those are skipped where the linker has counted them.
func (f *File) Relocations(withRelative bool) iter.Seq[Relocation] {
	return func(yield func(Relocation) bool) {
		word := f.WordSize()
		symbols := f.table(elf.SHT_DYNSYM)
		for _, s := range f.Sections {
			if s.Type != elf.SHT_RELA && s.Type != elf.SHT_REL || s.Flags&elf.SHF_ALLOC == 0 {
				continue
			}
			r := f.Reader(f.Raw(s))
			if start, _ := f.Dynamic(elf.DT_RELA); start == s.Addr && !withRelative {
				relative, _ := f.Dynamic(elf.DT_RELACOUNT)
				r.Skip(relative * 3 * uint64(word))
			}
			for r.Len() >= 2*word {
				rel := f.readRelocation(&r, s, &symbols)
				if s.Type == elf.SHT_REL {
					inPlace := f.Reader(f.At(rel.Addr))
					rel.Addend = inPlace.Uint(word)
				}
				if !yield(rel) {
					return
				}
			}
		}
	}
}

// readRelocation reads the next entry of a section. One of SHT_REL gets no Addend.
func (f *File) readRelocation(r *wire.Reader, s *elf.Section, symbols *symbolTable) Relocation {
	word, kindBits := f.WordSize(), 8
	if word == 8 {
		kindBits = 32
	}
	rel := Relocation{Addr: r.Uint(word)}
	info := r.Uint(word)
	if rel.Kind = uint32(info & (1<<kindBits - 1)); s.Type == elf.SHT_RELA {
		rel.Addend = r.Uint(word)
	}
	if rel.index = info >> kindBits; rel.index != 0 {
		rel.symbols = symbols
	}
	return rel
}
