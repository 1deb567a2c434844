package debuginfo

import (
	"cmp"
	"debug/elf"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/unspool/unspool/internal/format/dwarf"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/mapped"
	"github.com/unspool/unspool/internal/srcmap"
)

// An Index maps the addresses of a binary to source positions. Each unit comes
// from the cache or is compiled, when an address first needs it. It is safe for
// concurrent use. A nil Index covers nothing.
type Index struct {
	finder *Finder
	file   *elffile.File
	code   dwarf.Code
	claims []dwarf.Claim
	units  []lazyUnit
	stored *storedIndex // may be nil
	// source returns nil if the DWARF cannot be read.
	source func() *source
	// compiled counts the bytes of source map that are worth caching and new.
	compiled atomic.Int64
}

type lazyUnit struct {
	once  sync.Once
	table *srcmap.Table
	whole bool
}

// OpenIndex returns nil if the binary has no DWARF that can be found and read.
func (f *Finder) OpenIndex() *Index {
	file := f.Any()
	if file == nil || file.Section(".debug_info") == nil {
		return nil
	}
	x := &Index{finder: f, file: file, code: codeOf(f.binary)}
	x.source = sync.OnceValue(func() *source {
		s, err := f.openSource(file)
		if err != nil {
			f.Report(err)
		}
		return s
	})
	if x.stored = x.openStored(); x.stored != nil {
		x.claims, x.units = x.stored.claims, make([]lazyUnit, len(x.stored.units))
		return x
	}
	s := x.source()
	if s == nil {
		return nil
	}
	x.claims, x.units = s.data.Claims(x.code), make([]lazyUnit, s.data.Units())
	return x
}

// codeOf lists a binary's executable sections, or segments if it has none.
// Sections are better: address zero, where discarded functions appear to be,
// can be inside an executable segment.
func codeOf(binary *elffile.File) dwarf.Code {
	var parts, code dwarf.Code
	for _, s := range binary.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 {
			parts = append(parts, dwarf.Range{Start: s.Addr, End: s.Addr + s.Size})
		}
	}
	for _, p := range binary.Progs {
		if len(binary.Sections) == 0 && p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 {
			parts = append(parts, dwarf.Range{Start: max(p.Vaddr, 2), End: p.Vaddr + p.Memsz})
		}
	}
	slices.SortFunc(parts, func(a, b dwarf.Range) int { return cmp.Compare(a.Start, b.Start) })
	const pageSize = 4096
	for _, part := range parts {
		if n := len(code); n > 0 && part.Start < code[n-1].End+pageSize {
			code[n-1].End = max(code[n-1].End, part.End)
		} else {
			code = append(code, part)
		}
	}
	return code
}

func (x *Index) locate(addr uint64) (unit int, offset srcmap.Offset, ok bool) {
	if x == nil {
		return 0, 0, false
	}
	offset, ok = x.code.Offset(addr)
	i := sort.Search(len(x.claims), func(i int) bool { return x.claims[i].End > offset })
	if !ok || i == len(x.claims) || offset < x.claims[i].Start {
		return 0, 0, false
	}
	return int(x.claims[i].Unit), offset, true
}

func (x *Index) table(unit int) *srcmap.Table {
	u := &x.units[unit]
	u.once.Do(func() {
		if u.table = x.stored.read(unit); u.table != nil {
			u.whole = true
			return
		}
		err := mapped.Guard(func() {
			if s := x.source(); s != nil && unit < s.data.Units() {
				u.table, u.whole = s.compile(unit, x.code)
			}
		})
		if err != nil {
			x.finder.Report(fmt.Errorf("%s: %w", x.file.Path, err))
		}
		if u.whole {
			x.compiled.Add(int64(len(u.table.Bytes())))
		}
	})
	return u.table
}

// Frames yields the source positions of addr, the innermost inlined one first.
// Their strings stay valid after Close.
func (x *Index) Frames(addr uint64) iter.Seq[srcmap.Frame] {
	var table *srcmap.Table
	unit, offset, ok := x.locate(addr)
	if ok {
		table = x.table(unit)
	}
	return table.Frames(offset)
}

// Prepare loads, on every core, the units that addrs will need.
func (x *Index) Prepare(addrs []uint64) {
	if x == nil {
		return
	}
	wanted := make([]bool, len(x.units))
	for _, addr := range addrs {
		if unit, _, ok := x.locate(addr); ok {
			wanted[unit] = true
		}
	}
	x.load(wanted)
}

func (x *Index) load(wanted []bool) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for unit := int(next.Add(1)) - 1; unit < len(wanted); unit = int(next.Add(1)) - 1 {
				if wanted[unit] {
					x.table(unit)
				}
			}
		})
	}
	workers.Wait()
}

// Close caches the units that were compiled, if that will save time.
func (x *Index) Close() {
	if x == nil {
		return
	}
	x.store()
	x.stored.close()
}
