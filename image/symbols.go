package image

import (
	"debug/elf"
	"strings"

	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/internal/rules/cfi"
)

// A Symbol is one contiguous piece of a function's code.
type Symbol struct {
	// Name is the linker's name, such as "_ZN3foo3barEv.cold". It is "" in
	// stripped code, where the range comes from an unwind table.
	Name       string
	Start, End Addr
	// File is the source file of a function that is local to one, if known.
	File string
}

// Symbol returns the piece of code that holds addr. It needs no DWARF and never
// waits for a download, but uses what Prepare or Frames has fetched.
func (im *Image) Symbol(addr Addr) (symbol Symbol, ok bool) {
	if !im.guard(func() { symbol, ok = im.symbol(uint64(addr)) }) {
		return Symbol{}, false
	}
	return symbol, ok
}

// symbol returns strings of its own, which outlive the file.
func (im *Image) symbol(addr uint64) (Symbol, bool) {
	symbol, ok := im.mappedSymbol(addr)
	symbol.Name, symbol.File = strings.Clone(symbol.Name), strings.Clone(symbol.File)
	return symbol, ok
}

func (im *Image) symbolTables() []*elffile.Symbols {
	if im.fetchedSymbols.ready() {
		return im.fetchedSymbols.get()
	}
	return im.localSymbols.get()
}

func (im *Image) mappedSymbol(addr uint64) (Symbol, bool) {
	if f, ok := im.goFunc(addr); ok {
		return Symbol{Name: f.Name, Start: Addr(f.Entry), End: Addr(f.End)}, true
	}
	if symbol, ok := im.stubSymbol(addr); ok {
		return symbol, true
	}
	found, named := findSymbol(im.symbolTables(), addr)
	if !found.Sized {
		// A label reaches to the next symbol, but in stripped code whole
		// functions lie between.
		for _, table := range []*lazy[*cfi.Table]{&im.ehFrame, &im.debugFrame} {
			if start, end, ok := table.get().Bounds(addr); ok && (!named || found.Start < start) {
				return Symbol{Name: im.jumpsTo(start), Start: Addr(start), End: Addr(end)}, true
			}
		}
		if p, next, ok := im.procedures.get().Find(addr); ok && next != 0 && (!named || found.Start < p.Start) {
			return Symbol{Start: Addr(p.Start), End: Addr(next)}, true
		}
	}
	// The cold part of a global function is local, but it is no other function.
	if original := names.Original(found.Name); original != found.Name && !found.HasNeighbour(original) {
		found.File = ""
	}
	return Symbol{found.Name, Addr(found.Start), Addr(found.End), found.File}, named
}

// jumpsTo names a function of the vdso, whose exported symbols can be mere
// jumps to the code that does the work.
func (im *Image) jumpsTo(start uint64) string {
	if im.file.Info != nil || im.arch == nil || len(im.file.All()) > 64<<10 {
		return ""
	}
	table := im.ehFrame.get()
	for next, more := table.NextStart(0); more; next, more = table.NextStart(next) {
		in := im.set.Decode(im.file, next)
		if in.Flow == isa.Next && len(in.Ops) == 0 { // a landing pad
			in = im.set.Decode(im.file, next+uint64(in.Size))
		}
		if in.Flow == isa.Jump && !in.Conditional && in.To == start {
			symbol, _ := findSymbol(im.localSymbols.get(), next)
			return symbol.Name
		}
	}
	return ""
}

// findSymbol prefers a symbol with a size to a label in an earlier table.
func findSymbol(tables []*elffile.Symbols, addr uint64) (best elffile.Symbol, found bool) {
	for _, table := range tables {
		if symbol, ok := table.Find(addr); symbol.Sized {
			return symbol, true
		} else if ok && (!found || symbol.Start > best.Start) {
			best, found = symbol, true
		}
	}
	return best, found
}

func (im *Image) loadOwnSymbols() *elffile.Symbols {
	if im.file.Section(".symtab") != nil {
		return im.file.Symbols(elf.SHT_SYMTAB)
	}
	return im.file.Symbols(elf.SHT_DYNSYM)
}

func (im *Image) loadLocalSymbols() []*elffile.Symbols {
	tables := []*elffile.Symbols{im.ownSymbols.get()}
	if im.file.Section(".symtab") != nil {
		return tables
	}
	if debug := im.finder.Local(); debug != nil {
		if full := debug.Symbols(elf.SHT_SYMTAB); full != nil {
			return []*elffile.Symbols{full}
		}
	}
	// MiniDebugInfo holds only what the dynamic table lacks.
	if mini := im.finder.Mini(); mini != nil {
		tables = append(tables, mini.Symbols(elf.SHT_SYMTAB))
	}
	return tables
}

func (im *Image) loadFetchedSymbols() []*elffile.Symbols {
	if im.file.Section(".symtab") == nil && im.finder.Local() == nil {
		if debug := im.finder.Any(); debug != nil {
			return append([]*elffile.Symbols{debug.Symbols(elf.SHT_SYMTAB)}, im.localSymbols.get()...)
		}
	}
	return im.localSymbols.get()
}
