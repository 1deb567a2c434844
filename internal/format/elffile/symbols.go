package elffile

import (
	"debug/elf"
	"math/bits"
	"slices"
	"sort"
	"strings"

	"github.com/unspool/unspool/internal/wire"
)

// A Symbol names a range of code.
type Symbol struct {
	Name       string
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

// Symbols finds the code symbols of one table by address.
type Symbols struct {
	table symbolTable
	// sorted holds each symbol's distance from base above its index, so that
	// it sorts as plain numbers.
	sorted    []uint64
	base      uint64
	indexBits int
	files     []uint64 // the indexes of the STT_FILE symbols
}

// Symbols indexes the table of a kind, SHT_SYMTAB or SHT_DYNSYM. It returns nil
// if that has no code symbols.
func (f *File) Symbols(kind elf.SectionType) *Symbols {
	s := &Symbols{table: f.table(kind)}
	count := s.table.len()
	s.indexBits = bits.Len64(count)
	if load := f.Segment(elf.PT_LOAD); load != nil {
		s.base = load.Vaddr
	}
	s.sorted = make([]uint64, 0, count)
	for i := range count {
		e := s.table.entry(i)
		if elf.ST_TYPE(e.info) == elf.STT_FILE {
			s.files = append(s.files, i)
		} else if s.isCode(e) && bits.Len64(e.value-s.base)+s.indexBits <= 64 {
			s.sorted = append(s.sorted, (e.value-s.base)<<s.indexBits|i)
		}
	}
	if len(s.sorted) == 0 {
		return nil
	}
	slices.Sort(s.sorted)
	return s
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
	}
	return false
}

func (s *Symbols) at(position int) (start, index uint64) {
	packed := s.sorted[position]
	return s.base + packed>>s.indexBits, packed & (1<<s.indexBits - 1)
}

// Find returns the symbol that covers addr. A nil Symbols has none.
func (s *Symbols) Find(addr uint64) (Symbol, bool) {
	if s == nil || addr < s.base || bits.Len64(addr-s.base)+s.indexBits > 64 {
		return Symbol{}, false
	}
	next, _ := slices.BinarySearch(s.sorted, (addr-s.base)<<s.indexBits|(1<<s.indexBits-1))
	if next == 0 {
		return Symbol{}, false
	}

	// Aliases, labels and second entry points may lie between a function's
	// symbol and addr.
	const lookBack = 64
	var best Symbol
	nearestIsLabel := true
	nearest, _ := s.at(next - 1)
	for position := next - 1; position >= max(0, next-lookBack); position-- {
		start, index := s.at(position)
		if best.Sized && start != best.Start {
			break
		}
		e := s.table.entry(index)
		nearestIsLabel = nearestIsLabel && (start != nearest || e.size == 0)
		if addr-start >= e.size {
			continue
		}
		found := Symbol{Name: s.table.name(e), Start: start, End: start + e.size, Sized: true, index: index}
		if !best.Sized || found.outranks(best) {
			best = found
		}
	}
	if !best.Sized {
		if !nearestIsLabel {
			return Symbol{}, false
		}
		if best = s.label(next); addr >= best.End {
			return Symbol{}, false
		}
	}
	best.owner = s
	best.File, _, _ = s.fileOf(best.index)
	// A static symbol table spells a versioned symbol "name@@VERSION".
	best.Name, _, _ = strings.Cut(best.Name, "@@")
	return best, true
}

// outranks chooses among aliases: malloc is a better name than __libc_malloc.
// Between equals the later one stays, since globals follow locals.
func (s Symbol) outranks(later Symbol) bool {
	if s.End != later.End {
		return s.End > later.End
	}
	return obscurity(s.Name) < obscurity(later.Name)
}

func obscurity(name string) int {
	underscores := len(name) - len(strings.TrimLeft(name, "_"))
	if strings.Count(name, "@") == 1 { // an outdated version of a symbol
		return underscores + 100
	}
	return underscores
}

// label returns the symbol before position next, which has no size.
func (s *Symbols) label(next int) Symbol {
	start, index := s.at(next - 1)
	e := s.table.entry(index)
	label := Symbol{Name: s.table.name(e), Start: start, End: start + 1, index: index}
	if sections := s.table.file.Sections; int(e.section) < len(sections) {
		label.End = sections[e.section].Addr + sections[e.section].Size
	}
	if next < len(s.sorted) {
		following, _ := s.at(next)
		label.End = min(label.End, following)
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
