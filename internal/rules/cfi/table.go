// Package cfi lowers DWARF call frame information, from .eh_frame or
// .debug_frame, to unwind Rules. It takes bytes, and does not know ELF.
package cfi

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"
	"sort"
	"sync"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// A Section is bytes and the link-time address where they start.
type Section struct {
	Data []byte
	Addr uint64
	// Text is where the first code is, which LuaJIT's entries are relative to.
	Text uint64
}

// A Table finds frame description entries by address. It is safe for
// concurrent use. A nil Table covers nothing.
type Table struct {
	arch       *arch.Arch
	frames     Section
	debugFrame bool

	// Entries are found through the search table of .eh_frame_hdr if there is
	// one, and else through an index.
	searchTable []byte
	headerAddr  uint64
	index       []indexed

	cies sync.Map // section offset to *cie
}

type indexed struct{ start, offset uint64 }

// EHFrame returns the table of an .eh_frame section. Without a usable header,
// it reads the whole section first.
func EHFrame(a *arch.Arch, frames, header Section) *Table {
	t := &Table{arch: a, frames: frames, headerAddr: header.Addr}
	if _, t.searchTable = ParseHeader(a, header); t.searchTable == nil {
		t.buildIndex(func(uint64) bool { return true })
	}
	return t
}

// DebugFrame returns the table of a .debug_frame section. A linker leaves the
// entries of discarded functions there, at false addresses, which isCode finds.
func DebugFrame(a *arch.Arch, data []byte, isCode func(addr uint64) bool) *Table {
	t := &Table{arch: a, frames: Section{Data: data}, debugFrame: true}
	t.buildIndex(isCode)
	return t
}

// searchEntrySize is two offsets from the header: the code's and the entry's.
const searchEntrySize = 8

// ParseHeader reads an .eh_frame_hdr. It returns the address of .eh_frame, and
// the search table if that has the one encoding which linkers write.
func ParseHeader(a *arch.Arch, header Section) (framesAddr uint64, searchTable []byte) {
	r := pointerReader{wire.At(header.Data, 0, a.BigEndian), header.Addr, header.Text, a.WordSize}
	version, framesEncoding, countEncoding, tableEncoding := r.U8(), r.U8(), r.U8(), r.U8()
	if version != 1 {
		return 0, nil
	}
	framesAddr = r.pointer(framesEncoding)
	count := r.pointer(countEncoding)
	if tableEncoding != dataRelative|signed4 || count == 0 || count > uint64(r.Len())/searchEntrySize {
		return framesAddr, nil
	}
	return framesAddr, r.Bytes(count * searchEntrySize)
}

func (t *Table) buildIndex(isCode func(addr uint64) bool) {
	for offset := uint64(0); offset < uint64(len(t.frames.Data)); {
		r, _, isCIE := t.record(offset)
		if r.Failed() && len(r.Data) == len(t.frames.Data) {
			break
		}
		if !isCIE {
			if f, ok := t.fde(offset); ok && f.end > f.start && isCode(f.start) {
				t.index = append(t.index, indexed{f.start, offset})
			}
		}
		offset = uint64(len(r.Data))
	}
	slices.SortStableFunc(t.index, func(a, b indexed) int { return cmp.Compare(a.start, b.start) })
}

func (t *Table) len() int { return len(t.index) + len(t.searchTable)/searchEntrySize }

func (t *Table) entry(i int) indexed {
	if t.searchTable == nil {
		return t.index[i]
	}
	pair := binary.LittleEndian.Uint64(t.searchTable[i*searchEntrySize:])
	if t.arch.BigEndian {
		pair = bits.RotateLeft64(bits.ReverseBytes64(pair), 32)
	}
	return indexed{t.headerAddr + uint64(int32(pair)), t.headerAddr + uint64(int32(pair>>32)) - t.frames.Addr}
}

// after returns the position of the first entry that starts above addr.
func (t *Table) after(addr uint64) int {
	return sort.Search(t.len(), func(i int) bool { return t.entry(i).start > addr })
}

// find returns the entry that covers addr. Damage is told from absence.
func (t *Table) find(addr uint64) (fde, unwind.Stop) {
	if t == nil {
		return fde{}, unwind.NoRule
	}
	for i := t.after(addr) - 1; i >= 0; i-- {
		entry := t.entry(i)
		f, ok := t.fde(entry.offset)
		switch {
		case !ok || f.start != entry.start:
			return fde{}, unwind.BadRule
		case addr < f.end:
			return f, unwind.Unstopped
		case f.end > f.start: // an empty entry can share its address with a real one
			return fde{}, unwind.NoRule
		}
	}
	return fde{}, unwind.NoRule
}

// Bounds returns the range of the entry that covers addr, which is a function
// or a part of one.
func (t *Table) Bounds(addr uint64) (start, end uint64, ok bool) {
	f, stop := t.find(addr)
	return f.start, f.end, stop == unwind.Unstopped
}

// NextStart returns where the first entry above addr starts.
func (t *Table) NextStart(addr uint64) (uint64, bool) {
	if t == nil {
		return 0, false
	}
	i := t.after(addr)
	if i == t.len() {
		return 0, false
	}
	return t.entry(i).start, true
}

// An Entry describes the frame description entry that a rule came from.
type Entry struct {
	Start, End uint64
	// Blanket is set if it has one row for all its code.
	Blanket bool
}

// Rule returns the rule at addr. Its End is NoRule if no entry covers addr.
func (t *Table) Rule(addr uint64) (unwind.Rule, Entry) { return t.rule(addr, false) }

func (t *Table) rule(addr uint64, prologueOnly bool) (unwind.Rule, Entry) {
	f, stop := t.find(addr)
	if stop != unwind.Unstopped {
		return unwind.Rule{End: stop}, Entry{}
	}
	m := machine{arch: t.arch, cie: f.cie, section: t.frames.Data, row: f.cie.initial, addr: f.start, prologueOnly: prologueOnly}
	if !m.run(f.program, addr) {
		return unwind.Rule{End: unwind.BadRule}, Entry{}
	}
	return m.lower(), Entry{f.start, f.end, m.addr == f.start}
}
