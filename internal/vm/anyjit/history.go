package anyjit

import (
	"hash/maphash"
	"math"
	"math/bits"
	"slices"
	"sort"
	"time"
)

// An entry says that some code came to a range of addresses, or left it.
type entry struct {
	start, end uint64
	// That was later than after, and no later than by.
	after, by time.Duration
	// identity is the same for entries that may stand for each other. It is gone
	// for code that has left.
	identity uint64
	// ref is the protocol's own.
	ref int64
	// early is set if the code may have run for a while before that.
	early bool
}

const gone = 0

const (
	longAgo = time.Duration(math.MinInt64 / 2)
	never   = time.Duration(math.MaxInt64 / 2)
)

var seed = maphash.MakeSeed()

// identify returns an identity for a range and the bytes that describe it.
func identify(start, end uint64, description []byte) uint64 {
	return maphash.Comparable(seed, [3]uint64{start, end, maphash.Bytes(seed, description)}) | 1
}

// maxEntries bounds a history, to some 400 MB.
const maxEntries = 4 << 20

// A history is the entries of one protocol, in order of time.
type history struct {
	entries []entry
	// Each entry is in one or two cells, of the smallest size that is no less than its own.
	cells map[cell][]int32
	// shifts has a bit for each size of cell that is in use.
	shifts uint64
	pasts  map[uint64]*past
	// polled is when the last poll began, or zero.
	polled time.Duration
}

type cell struct {
	shift int
	index uint64
}

// A past is the entries that hold one address.
type past struct {
	entries []int32
	// known counts the entries of the history that have been looked at.
	known int32
	// only is the identity of all its code, unless that is mixed.
	only  uint64
	mixed bool
}

// add reports whether there was room.
func (h *history) add(e entry) bool {
	const smallest, step = 10, 3
	if e.end <= e.start || len(h.entries) == maxEntries {
		return e.end <= e.start
	}
	if h.cells == nil {
		h.cells = map[cell][]int32{}
	}
	shift := min(63, smallest+(max(0, bits.Len64(e.end-e.start-1)-smallest)+step-1)/step*step)
	for index := e.start >> shift; index <= (e.end-1)>>shift; index++ {
		h.cells[cell{shift, index}] = append(h.cells[cell{shift, index}], int32(len(h.entries)))
	}
	h.shifts |= 1 << shift
	h.entries = append(h.entries, e)
	return true
}

// date times the entries from one on that have no time of their own, by when they
// were seen. If the process is not followed, their file may be later than any sample.
func (h *history) date(from int, p *process, later bool) {
	after, by := longAgo, longAgo
	switch {
	case later:
		by = never
	case p.following && h.polled != 0:
		after, by = h.polled, p.Now()
	case p.following:
		by = p.Now()
	}
	for i := from; i < len(h.entries); i++ {
		if e := &h.entries[i]; e.by == 0 {
			e.after, e.by = after, by
		}
	}
	h.polled = p.looked
}

// at returns the past of an address.
func (h *history) at(addr uint64) *past {
	p := h.pasts[addr]
	if p == nil {
		if p = new(past); h.pasts == nil {
			h.pasts = map[uint64]*past{}
		}
		h.pasts[addr] = p
	}
	if int(p.known) == len(h.entries) {
		return p
	}
	old := len(p.entries)
	for list := range h.cellsAt(addr) {
		first, _ := slices.BinarySearch(list, p.known)
		for _, i := range list[first:] {
			if e := &h.entries[i]; e.start <= addr && addr < e.end {
				if p.entries = append(p.entries, i); e.identity != gone {
					p.only, p.mixed = e.identity, p.mixed || p.only != gone && p.only != e.identity
				}
			}
		}
	}
	slices.Sort(p.entries[old:])
	p.known = int32(len(h.entries))
	return p
}

func (h *history) cellsAt(addr uint64) func(yield func([]int32) bool) {
	return func(yield func([]int32) bool) {
		for rest := h.shifts; rest != 0; rest &= rest - 1 {
			if shift := bits.TrailingZeros64(rest); !yield(h.cells[cell{shift, addr >> shift}]) {
				return
			}
		}
	}
}

// newest returns the last entry for a range that starts at addr, or nil.
func (h *history) newest(addr uint64) *entry {
	found := int32(-1)
	for list := range h.cellsAt(addr) {
		for _, i := range slices.Backward(list) {
			if h.entries[i].start == addr {
				found = max(found, i)
				break
			}
		}
	}
	if found < 0 {
		return nil
	}
	return &h.entries[found]
}

// A finding is what a history has for a sighting.
type finding struct {
	*past
	// entry is the only code that can have been there. It is nil if there was
	// none, or if the finding is contested.
	entry     *entry
	contested bool
	// settled is set if the entry was surely there at the start of the sighting.
	settled bool
	// next is the first entry that surely came after the sighting, or nil.
	next *entry
}

func (h *history) find(s *sighting) finding {
	f := finding{past: h.at(s.addr())}
	list := f.entries
	first := sort.Search(len(list), func(i int) bool { return h.entries[list[i]].by > s.first })
	end := first + sort.Search(len(list)-first, func(i int) bool { return h.entries[list[first+i]].after >= s.last })
	if end < len(list) {
		f.next = &h.entries[list[end]]
	}
	f.settled = first > 0 && h.entries[list[first-1]].identity != gone
	for _, i := range list[max(0, first-1):end] {
		switch e := &h.entries[i]; {
		case e.identity == gone: // code that is sampled has not left
		case f.entry == nil:
			if f.entry = e; !f.mixed {
				return f
			}
		case f.entry.identity != e.identity:
			f.entry, f.contested = nil, true
			return f
		}
	}
	return f
}

// A lag tells whether a writer keeps its announcements in a buffer.
type lag struct{ late bool }

// patience is how long a writer that keeps no buffer may be held up.
const patience = 50 * time.Millisecond

// allowFor corrects a finding whose entries are dated by when they were seen. If the
// writer is late, that says little, and only an address with one name has any.
func (l *lag) allowFor(f *finding, s *sighting) {
	if f.entry == nil && !f.contested && f.next != nil && f.next.identity != gone {
		f.entry, l.late = f.next, l.late || f.next.after-s.last > patience
		f.contested = f.mixed
	}
	if f.contested = f.contested || l.late && f.mixed; f.contested {
		f.entry = nil
	}
}
