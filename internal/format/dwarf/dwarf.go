// Package dwarf compiles the lines and inlined calls of DWARF 2 to 5 into
// source maps, one unit at a time. It reads its sections in place and skips
// everything else in them. It does not know ELF, or how to find a file.
package dwarf

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/unspool/unspool/internal/srcmap"
	"github.com/unspool/unspool/internal/wire"
)

// Sections are the uncompressed sections of one file. Any may be missing.
type Sections struct {
	Info, Abbrev, Line       []byte
	Str, LineStr, StrOffsets []byte
	Addr, Ranges, RngLists   []byte
	CUIndex                  []byte
	BigEndian                bool
}

// ByName returns each section under its name, less ".debug_" and any ".dwo".
func (s *Sections) ByName() map[string]*[]byte {
	return map[string]*[]byte{
		"info": &s.Info, "abbrev": &s.Abbrev, "line": &s.Line,
		"str": &s.Str, "line_str": &s.LineStr, "str_offsets": &s.StrOffsets,
		"addr": &s.Addr, "ranges": &s.Ranges, "rnglists": &s.RngLists,
		"cu_index": &s.CUIndex,
	}
}

// A Range is link-time addresses from Start up to End.
type Range struct{ Start, End uint64 }

// Code lists where a binary has instructions, in order. Debug information for
// other addresses describes functions that the linker discarded.
type Code []Range

// Offset returns addr in the form that source maps use. It fails outside the
// code, and 4 GiB past its start.
func (c Code) Offset(addr uint64) (srcmap.Offset, bool) {
	for _, r := range c {
		if r.Start <= addr && addr < r.End {
			return srcmap.Offset(addr - c[0].Start), r.End-c[0].Start <= math.MaxUint32
		}
	}
	return 0, false
}

// span is Offset for a range, which is cut at the end of the code.
func (c Code) span(r Range) (start, end srcmap.Offset, ok bool) {
	start, ok = c.Offset(r.Start)
	return start, start + srcmap.Offset(min(r.End-r.Start, uint64(math.MaxUint32-start))), ok && r.End > r.Start
}

// Data is the debug information of one file. It is safe for concurrent use.
type Data struct {
	Sections
	// Supplement holds what dwz moved out of the file, if it was found.
	Supplement *Data

	units   []*unit
	abbrevs sync.Map // abbrevKey to *abbrevTable
}

// New lists the units of a file, up to the first damaged header.
func New(sections Sections) *Data {
	d := &Data{Sections: sections}
	for r := d.reader(d.Info, 0); r.Len() > 0; {
		u := d.parseUnit(&r)
		if u == nil {
			break
		}
		d.units = append(d.units, u)
	}
	return d
}

func (d *Data) reader(section []byte, offset uint64) wire.Reader {
	return wire.At(section, offset, d.BigEndian)
}

// Units returns the number of units.
func (d *Data) Units() int { return len(d.units) }

func (d *Data) unitAt(offset uint64) *unit {
	if d == nil {
		return nil
	}
	i := sort.Search(len(d.units), func(i int) bool { return d.units[i].end > offset })
	if i == len(d.units) {
		return nil
	}
	return d.units[i]
}

// A Claim says which unit describes some code.
type Claim struct {
	Start, End srcmap.Offset
	Unit       uint32
}

// Claims returns which unit describes each address, in order and without
// overlaps. Where several units claim one function, as they do an inline one,
// the first wins, since that is the copy which a linker keeps.
func (d *Data) Claims(code Code) []Claim {
	var claims []Claim
	for i, u := range d.units {
		if !u.readRoot() {
			continue
		}
		for r := range u.ranges(&u.root) {
			if start, end, ok := code.span(r); ok {
				claims = append(claims, Claim{start, end, uint32(i)})
			}
		}
	}
	slices.SortFunc(claims, func(a, b Claim) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Unit, b.Unit))
	})
	disjoint := claims[:0]
	for _, c := range claims {
		if n := len(disjoint); n > 0 {
			c.Start = max(c.Start, disjoint[n-1].End)
		}
		if c.Start < c.End {
			disjoint = append(disjoint, c)
		}
	}
	return disjoint
}
