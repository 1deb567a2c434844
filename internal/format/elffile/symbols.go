package elffile

import (
	"bytes"
	"debug/elf"
	"iter"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/unspool/unspool/internal/wire"
)

// A Symbol names a range of code.
type Symbol struct {
	// Name is the most familiar of the range's aliases, and Last is the one
	// that stands last in the table.
	Name, Last string
	Start, End uint64
	// Sized is clear for a bare label. Its End is only the next symbol.
	Sized bool
	// File is the source file that a local symbol belongs to, if it is known.
	File string

	owner *Symbols
	index uint64
}

// symbolTable is a symbol section and its strings.
type symbolTable struct {
	file    *File
	entries []byte
	names   []byte
}

type symbolEntry struct {
	value, size uint64
	name        uint32
	section     elf.SectionIndex
	info        uint8
}

func symbolSize(wordSize int) int { return 8 + 2*wordSize }

func (f *File) table(kind elf.SectionType) symbolTable {
	t := symbolTable{file: f}
	for _, s := range f.Sections {
		if s.Type == kind && int(s.Link) < len(f.Sections) {
			t.entries, t.names = f.Raw(s), f.Raw(f.Sections[s.Link])
		}
	}
	if kind == elf.SHT_DYNSYM && len(f.Sections) == 0 {
		t.entries, t.names = f.dynamicSymbols()
	}
	return t
}

func (t *symbolTable) len() uint64 { return uint64(len(t.entries) / symbolSize(t.file.WordSize())) }

func (t *symbolTable) entry(index uint64) symbolEntry {
	if index >= t.len() {
		return symbolEntry{}
	}
	order := t.file.ByteOrder
	if t.file.Class == elf.ELFCLASS32 {
		b := t.entries[index*elf.Sym32Size:][:elf.Sym32Size]
		return symbolEntry{uint64(order.Uint32(b[4:])), uint64(order.Uint32(b[8:])), order.Uint32(b), elf.SectionIndex(order.Uint16(b[14:])), b[12]}
	}
	b := t.entries[index*elf.Sym64Size:][:elf.Sym64Size]
	return symbolEntry{order.Uint64(b[8:]), order.Uint64(b[16:]), order.Uint32(b), elf.SectionIndex(order.Uint16(b[6:])), b[4]}
}

func (t *symbolTable) name(e symbolEntry) string { return wire.StringAt(t.names, uint64(e.name)) }

// Thumb reports whether the symbol of an arm function marks it as Thumb code.
func (s Symbol) Thumb() bool { return s.owner.table.entry(s.index).value&1 != 0 }

// Symbols finds the code symbols of one table by address.
type Symbols struct {
	table  symbolTable
	sorted []indexedSymbol
	base   uint64
	files  []uint64 // the indexes of the STT_FILE symbols
}

// An indexedSymbol has addresses less Symbols.base, so a table covers 4 GiB.
type indexedSymbol struct {
	start, end uint32
	// reach is the highest end of this symbol and all before it.
	reach uint32
	index uint32
}

// Symbols indexes the table of a kind, SHT_SYMTAB or SHT_DYNSYM. It returns nil
// if that has no code symbols.
func (f *File) Symbols(kind elf.SectionType) *Symbols {
	s := &Symbols{table: f.table(kind)}
	for _, p := range slices.Backward(f.Progs) {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 {
			s.base = p.Vaddr
		}
	}
	s.sorted = make([]indexedSymbol, 0, s.table.len())
	for i := range s.table.len() {
		e := s.table.entry(i)
		if f.Machine == elf.EM_ARM {
			e.value &^= 1 // which marks Thumb code
		}
		if elf.ST_TYPE(e.info) == elf.STT_FILE {
			s.files = append(s.files, i)
		} else if start := e.value - s.base; start|e.size|(start+e.size) <= math.MaxUint32 && s.isCode(e) {
			s.sorted = append(s.sorted, indexedSymbol{start: uint32(start), end: uint32(start + e.size), index: uint32(i)})
		}
	}
	if len(s.sorted) == 0 {
		return nil
	}
	s.sorted = sortByStart(s.sorted)
	var reach uint32
	for i := range s.sorted {
		reach = max(reach, s.sorted[i].end)
		s.sorted[i].reach = reach
	}
	return s
}

// sortByStart is a stable radix sort, which is several times quicker than
// comparing on the 100,000 symbols of a large library.
func sortByStart(symbols []indexedSymbol) []indexedSymbol {
	const digitBits = 8
	spare := make([]indexedSymbol, len(symbols))
	for shift := 0; shift < 32; shift += digitBits {
		var next [1<<digitBits + 1]int
		for _, s := range symbols {
			next[int(uint8(s.start>>shift))+1]++
		}
		for digit := 1; digit < len(next); digit++ {
			next[digit] += next[digit-1]
		}
		for _, s := range symbols {
			digit := uint8(s.start >> shift)
			spare[next[digit]] = s
			next[digit]++
		}
		symbols, spare = spare, symbols
	}
	return symbols
}

func (s *Symbols) isCode(e symbolEntry) bool {
	if e.section == elf.SHN_UNDEF || e.section == elf.SHN_ABS || e.name == 0 {
		return false
	}
	switch elf.ST_TYPE(e.info) {
	case elf.STT_FUNC, elf.STT_GNU_IFUNC:
		return true
	case elf.STT_NOTYPE:
		// Assembly often has no .type. "$x" and its like only mark code and data.
		name := s.table.name(e)
		return s.table.file.IsCode(e.value) && !strings.HasPrefix(name, "$") && !strings.HasPrefix(name, ".L")
	default:
		return false
	}
}

// Find returns the symbol that covers addr. A nil Symbols has none.
func (s *Symbols) Find(addr uint64) (Symbol, bool) {
	if s == nil || addr-s.base > math.MaxUint32 {
		return Symbol{}, false
	}
	at := uint32(addr - s.base)
	next := sort.Search(len(s.sorted), func(i int) bool { return s.sorted[i].start > at })

	// Aliases, labels and second entry points may lie between a function's
	// symbol and addr.
	const lookBack = 1024
	var best Symbol
	for i := next - 1; i >= max(0, next-lookBack) && s.sorted[i].reach > at; i-- {
		if s.sorted[i].end <= at {
			continue
		}
		found := s.symbol(i)
		if best.Sized && found.Start != best.Start {
			break
		}
		if found.End > best.End {
			best = found
		} else if found.End == best.End && obscurity(found.Name) < obscurity(best.Name) {
			best.Name = found.Name
		}
	}
	if !best.Sized {
		if best = s.label(next); addr >= best.End {
			return Symbol{}, false
		}
	}
	best.File, _, _ = s.fileOf(best.index)
	// A static symbol table spells a versioned symbol "name@VERSION".
	best.Name, _, _ = strings.Cut(best.Name, "@")
	return best, true
}

func (s *Symbols) symbol(position int) Symbol {
	e := s.sorted[position]
	name := s.table.name(s.table.entry(uint64(e.index)))
	return Symbol{Name: name, Last: name, Start: s.base + uint64(e.start), End: s.base + uint64(e.end), Sized: e.end > e.start, owner: s, index: uint64(e.index)}
}

// obscurity ranks aliases: free is a better name than __libc_free, or than the
// outdated cfree@GLIBC_2.2.5.
func obscurity(name string) int {
	rank := 2 * (len(name) - len(strings.TrimLeft(name, "_")))
	if strings.Count(name, "@") == 1 {
		rank++
	}
	return rank
}

// label returns the symbol before position next if that is a label, which is
// one without a size that is no part of any function.
func (s *Symbols) label(next int) Symbol {
	if next == 0 || s.sorted[next-1].reach > s.sorted[next-1].start {
		return Symbol{}
	}
	label := s.symbol(next - 1)
	label.End = label.Start + 1
	if sections, own := s.table.file.Sections, s.table.entry(label.index).section; int(own) < len(sections) {
		label.End = sections[own].Addr + sections[own].Size
	}
	if next < len(s.sorted) {
		label.End = min(label.End, s.base+uint64(s.sorted[next].start))
	}
	return label
}

// fileOf returns the source file of a local symbol, and the range of indexes
// that the file's symbols have.
func (s *Symbols) fileOf(index uint64) (name string, first, end uint64) {
	next := sort.Search(len(s.files), func(i int) bool { return s.files[i] > index })
	if next == 0 || elf.ST_BIND(s.table.entry(index).info) != elf.STB_LOCAL {
		return "", 0, 0
	}
	first, end = s.files[next-1], s.table.len()
	if next < len(s.files) {
		end = s.files[next]
	}
	return s.table.name(s.table.entry(first)), first + 1, end
}

// Lookup returns the address of the symbol with a name, as a pointer to it would
// hold it. It searches the whole table.
func (s *Symbols) Lookup(name string) (uint64, bool) {
	for i := 0; s != nil && i < len(s.sorted); i++ {
		if e := s.table.entry(uint64(s.sorted[i].index)); s.table.name(e) == name {
			return e.value, true
		}
	}
	return 0, false
}

// LongestGap returns the longest stretch of code between two symbols.
func (s *Symbols) LongestGap() (start, size uint64) {
	for i := 1; s != nil && i < len(s.sorted); i++ {
		if from, to := s.sorted[i-1].reach, s.sorted[i].start; to > from && uint64(to-from) > size {
			start, size = s.base+uint64(from), uint64(to-from)
		}
	}
	return start, size
}

// Named yields the defined symbols of a table, of code or of data, whose names have
// one of some prefixes.
func (f *File) Named(kind elf.SectionType, prefixes ...string) iter.Seq[Symbol] {
	return func(yield func(Symbol) bool) {
		table := f.table(kind)
		for i := range table.len() {
			e := table.entry(i)
			name := table.names[min(uint64(e.name), uint64(len(table.names))):]
			for _, prefix := range prefixes {
				if len(name) >= len(prefix) && string(name[:len(prefix)]) == prefix && e.section != elf.SHN_UNDEF &&
					!yield(Symbol{Name: table.name(e), Start: e.value, End: e.value + e.size}) {
					return
				}
			}
		}
	}
}

// MayExport reports whether the dynamic symbols mention a name, which is quicker
// than to search them.
func (f *File) MayExport(name string) bool {
	return bytes.Contains(f.table(elf.SHT_DYNSYM).names, []byte(name))
}

// HasNeighbour reports whether the source file of a local symbol also
// has a local symbol called name.
func (s Symbol) HasNeighbour(name string) bool {
	table := &s.owner.table
	_, first, end := s.owner.fileOf(s.index)
	for i := first; i < end; i++ {
		e := table.entry(i)
		if elf.ST_BIND(e.info) != elf.STB_LOCAL {
			break
		}
		if table.name(e) == name {
			return true
		}
	}
	return false
}
