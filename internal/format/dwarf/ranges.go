package dwarf

import (
	"iter"
	"math"
)

// ranges yields the addresses of an entry's code.
func (u *unit) ranges(e *entry) iter.Seq[Range] {
	return func(yield func(Range) bool) {
		switch {
		case e.has(atRanges) && u.version >= 5:
			u.rangeList(e.values[atRanges], yield)
		case e.has(atRanges):
			u.rangePairs(e.number(atRanges), yield)
		case e.has(atLowPC) && e.has(atHighPC):
			start, _ := u.address(e.values[atLowPC])
			end, isAddress := u.address(e.values[atHighPC])
			if !isAddress {
				end = start + e.number(atHighPC)
			}
			yield(Range{start, end})
		}
	}
}

func (u *unit) baseAddress() uint64 {
	linked := u.linked()
	base, _ := linked.address(linked.root.values[atLowPC])
	return base
}

// rangePairs reads .debug_ranges, of DWARF 2 to 4.
func (u *unit) rangePairs(offset uint64, yield func(Range) bool) {
	if u.skeleton != nil {
		offset += u.skeleton.root.number(atRangesBase)
	}
	base, size := u.baseAddress(), int(u.addrSize)
	for r := u.data.reader(u.linked().data.Ranges, offset); ; {
		start, end := r.Uint(size), r.Uint(size)
		switch {
		case start == 0 && end == 0:
			return
		case start == math.MaxUint64>>(64-8*size):
			base = end
		case !yield(Range{base + start, base + end}):
			return
		}
	}
}

// Range list entries (DWARF 5, 7.25).
const (
	rangeBaseIndex = iota + 1
	rangeIndexIndex
	rangeIndexLength
	rangeOffsetPair
	rangeBase
	rangeStartEnd
	rangeStartLength
)

// rangeList reads .debug_rnglists, of DWARF 5.
func (u *unit) rangeList(v value, yield func(Range) bool) {
	offset := v.number
	if v.form == formRnglistx {
		table := u.headerSize(8)
		if u.root.has(atRangesBase) {
			table = u.root.number(atRangesBase)
		}
		offset = table + u.indexed(u.data.RngLists, table, v.number, u.offsetSize)
	}
	base, size := u.baseAddress(), int(u.addrSize)
	for r := u.data.reader(u.data.RngLists, offset); ; {
		var found Range
		switch r.U8() {
		case rangeBaseIndex:
			base = u.addressAt(r.ULEB())
			continue
		case rangeBase:
			base = r.Uint(size)
			continue
		case rangeIndexIndex:
			found = Range{u.addressAt(r.ULEB()), u.addressAt(r.ULEB())}
		case rangeIndexLength:
			found.Start = u.addressAt(r.ULEB())
			found.End = found.Start + r.ULEB()
		case rangeOffsetPair:
			found = Range{base + r.ULEB(), base + r.ULEB()}
		case rangeStartEnd:
			found = Range{r.Uint(size), r.Uint(size)}
		case rangeStartLength:
			found.Start = r.Uint(size)
			found.End = found.Start + r.ULEB()
		default:
			return
		}
		if r.Failed() || !yield(found) {
			return
		}
	}
}
