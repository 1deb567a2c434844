package dwarf

import (
	"sync"

	"github.com/unspool/unspool/internal/wire"
)

// Unit types (DWARF 5, 7.5.1).
const (
	unitType         = 2
	unitSkeleton     = 4
	unitSplitCompile = 5
	unitSplitType    = 6
)

// An encoding is what the sizes of a unit's forms depend on.
type encoding struct {
	version              uint16
	addrSize, offsetSize uint8
}

// A unit is a compilation unit, or a partial or type unit.
type unit struct {
	data *Data
	encoding
	start, firstEntry, end uint64 // offsets in .debug_info
	abbrevOffset           uint64
	splitID                uint64
	// skeleton is the unit in the binary that a split unit completes.
	skeleton *unit

	rootOnce sync.Once
	rootOK   bool
	root     entry

	abbrevsOnce sync.Once
	abbrevs     *abbrevTable

	linesOnce sync.Once
	lines     *lineProgram
}

func (d *Data) parseUnit(info *wire.Reader) *unit {
	u := &unit{data: d, start: uint64(info.Pos)}
	length, offsetSize := info.InitialLength()
	r := *info
	r.Limit(length)
	info.Skip(length)
	u.end, u.offsetSize, u.version = uint64(info.Pos), uint8(offsetSize), r.U16()
	if u.version < 5 {
		u.abbrevOffset, u.addrSize = r.Uint(offsetSize), r.U8()
	} else {
		kind := r.U8()
		u.addrSize, u.abbrevOffset = r.U8(), r.Uint(offsetSize)
		switch kind {
		case unitSkeleton, unitSplitCompile:
			u.splitID = r.U64()
		case unitType, unitSplitType:
			r.Skip(8 + uint64(offsetSize))
		}
	}
	u.firstEntry = uint64(r.Pos)
	if r.Failed() || u.version < 2 || u.version > 5 || u.addrSize != 4 && u.addrSize != 8 {
		return nil
	}
	return u
}

// entries returns a reader of the unit, at an offset in .debug_info.
func (u *unit) entries(offset uint64) wire.Reader {
	return u.data.reader(u.data.Info[:u.end], offset)
}

// readRoot reads the unit's first entry, and only the abbreviation of that.
func (u *unit) readRoot() bool {
	u.rootOnce.Do(func() {
		r := u.entries(u.firstEntry)
		if a := u.findAbbrev(r.ULEB()); a != nil {
			u.read(&r, a, &u.root)
			u.rootOK = !r.Failed()
		}
		if u.root.has(atSplitID) {
			u.splitID = u.root.number(atSplitID)
		}
	})
	return u.rootOK
}

// linked returns the unit that holds u's addresses and lines.
func (u *unit) linked() *unit {
	if u.skeleton != nil {
		return u.skeleton
	}
	return u
}

// headerSize returns the size of a section header that has extra bytes after
// its length. In a split unit, tables start right after theirs.
func (u *unit) headerSize(extra uint64) uint64 {
	if u.version < 5 {
		return 0
	}
	if u.offsetSize == 8 {
		return 12 + extra
	}
	return 4 + extra
}

// indexed returns element index of the table at base in section.
func (u *unit) indexed(section []byte, base, index uint64, size uint8) uint64 {
	r := u.data.reader(section, base+index*uint64(size))
	return r.Uint(int(size))
}

func (u *unit) addressAt(index uint64) uint64 {
	linked := u.linked()
	return u.indexed(linked.data.Addr, linked.root.number(atAddrBase), index, u.addrSize)
}

// address resolves a value of the address class.
func (u *unit) address(v value) (uint64, bool) {
	switch v.form {
	case formAddr:
		return v.number, true
	case formAddrx, formAddrx1, formAddrx2, formAddrx3, formAddrx4, formGNUAddrIndex:
		return u.addressAt(v.number), true
	}
	return 0, false
}

// text resolves a value of the string class. An inline string is in section.
func (u *unit) text(v value, section []byte) string {
	d := u.data
	switch v.form {
	case formString:
		return wire.StringAt(section, v.number)
	case formStrp:
		return wire.StringAt(d.Str, v.number)
	case formLineStrp:
		return wire.StringAt(d.LineStr, v.number)
	case formStrpSup, formGNUStrpAlt:
		if d.Supplement != nil {
			return wire.StringAt(d.Supplement.Str, v.number)
		}
	case formStrx, formStrx1, formStrx2, formStrx3, formStrx4, formGNUStrIndex:
		base := u.headerSize(4)
		if u.root.has(atStrOffsetsBase) {
			base = u.root.number(atStrOffsetsBase)
		}
		return wire.StringAt(d.Str, u.indexed(d.StrOffsets, base, v.number, u.offsetSize))
	}
	return ""
}

func (u *unit) attrText(e *entry, attr attribute) string {
	if !e.has(attr) {
		return ""
	}
	return u.text(e.values[attr], u.data.Info)
}

// target resolves a value of the reference class. The unit is nil if the entry
// is out of reach.
func (u *unit) target(v value) (*unit, uint64) {
	switch v.form {
	case formRef1, formRef2, formRef4, formRef8, formRefUdata:
		return u, u.start + v.number
	case formRefAddr:
		if u.start <= v.number && v.number < u.end {
			return u, v.number
		}
		return u.data.unitAt(v.number), v.number
	case formRefSup4, formRefSup8, formGNURefAlt:
		return u.data.Supplement.unitAt(v.number), v.number
	}
	return nil, 0
}

// entryAt reads the entry at an offset in .debug_info.
func (u *unit) entryAt(offset uint64, e *entry) bool {
	r := u.entries(offset)
	a := u.abbrevTable().get(r.ULEB())
	if a == nil || !u.readRoot() {
		return false
	}
	u.read(&r, a, e)
	return !r.Failed()
}
