package cfi

import (
	"math"
	"strings"

	"github.com/unspool/unspool/internal/wire"
)

// A cie holds what several frame description entries have in common.
type cie struct {
	codeAlign    uint64
	dataAlign    int64
	returnColumn uint64
	encoding     byte // of the addresses in its entries
	augmented    bool
	signalFrame  bool
	initial      row
}

// An fde is a frame description entry: a program that covers a range of code.
type fde struct {
	cie        *cie
	start, end uint64
	program    pointerReader
}

// record reads the header of the CIE or FDE at offset. The reader ends where
// the record does.
func (t *Table) record(offset uint64) (r pointerReader, cieOffset uint64, isCIE bool) {
	r = pointerReader{wire.At(t.frames.Data, offset, t.arch.BigEndian), t.frames.Addr, t.frames.Text, t.arch.WordSize}
	length, offsetSize := r.InitialLength()
	r.Limit(length)
	if t.debugFrame {
		id := r.Uint(offsetSize)
		return r, id, id == math.MaxUint64>>(64-8*offsetSize)
	}
	here := uint64(r.Pos)
	id := r.Uint(4)
	return r, here - id, id == 0
}

func (t *Table) fde(offset uint64) (fde, bool) {
	r, cieOffset, isCIE := t.record(offset)
	if isCIE || r.Failed() {
		return fde{}, false
	}
	c := t.cie(cieOffset)
	if c == nil {
		return fde{}, false
	}
	start := r.pointer(c.encoding)
	size := r.pointer(c.encoding & formatMask)
	if c.augmented {
		r.Skip(r.ULEB())
	}
	return fde{c, start, start + size, r}, !r.Failed()
}

func (t *Table) cie(offset uint64) *cie {
	known, ok := t.cies.Load(offset)
	if !ok {
		known, _ = t.cies.LoadOrStore(offset, t.parseCIE(offset))
	}
	c, _ := known.(*cie)
	return c
}

func (t *Table) parseCIE(offset uint64) *cie {
	r, _, isCIE := t.record(offset)
	version, augmentation := r.U8(), r.CString()
	if !isCIE || version != 1 && version != 3 && version != 4 {
		return nil
	}
	if version == 4 {
		if addressSize, segmentSize := r.U8(), r.U8(); int(addressSize) != t.arch.WordSize || segmentSize != 0 {
			return nil
		}
	}
	c := &cie{codeAlign: r.ULEB(), dataAlign: r.SLEB()}
	if version == 1 {
		c.returnColumn = uint64(r.U8())
	} else {
		c.returnColumn = r.ULEB()
	}
	if !c.augment(augmentation, &r) {
		return nil
	}
	m := machine{arch: t.arch, cie: c}
	if !m.run(r, math.MaxUint64) {
		return nil
	}
	c.initial = m.row
	return c
}

func (c *cie) augment(letters string, r *pointerReader) bool {
	letters, c.augmented = strings.CutPrefix(letters, "z")
	data := *r
	if c.augmented {
		size := r.ULEB()
		data = *r
		data.Limit(size)
		r.Skip(size)
	}
	for _, letter := range letters {
		switch letter {
		case 'R':
			c.encoding = data.U8()
		case 'L': // how entries point to their exception tables
			data.U8()
		case 'P': // the personality routine
			data.pointer(data.U8() & formatMask)
		case 'S':
			c.signalFrame = true
		case 'B', 'G': // arm64's signing key and memory tags, which change no rule
		default:
			return false
		}
	}
	return !r.Failed() && !data.Failed()
}

// Pointer encodings, from the Linux Standard Base's "DWARF Extensions".
const (
	wholeWord    = 0x00
	unsignedLEB  = 0x01
	unsigned2    = 0x02
	unsigned4    = 0x03
	unsigned8    = 0x04
	signedLEB    = 0x09
	signed2      = 0x0a
	signed4      = 0x0b
	signed8      = 0x0c
	formatMask   = 0x0f
	pcRelative   = 0x10
	textRelative = 0x20
	dataRelative = 0x30
)

// A pointerReader reads a section that starts at addr.
type pointerReader struct {
	wire.Reader
	addr, text uint64
	wordSize   int
}

func (r *pointerReader) pointer(encoding byte) uint64 {
	var value uint64
	switch encoding &^ formatMask {
	case 0:
	case pcRelative:
		value = r.addr + uint64(r.Pos)
	case textRelative:
		value = r.text
	default:
		r.Fail()
	}
	switch format := encoding & formatMask; format {
	case wholeWord:
		value += r.Uint(r.wordSize)
	case unsignedLEB:
		value += r.ULEB()
	case signedLEB:
		value += uint64(r.SLEB())
	case unsigned2, unsigned4, unsigned8:
		value += r.Uint(2 << (format - unsigned2))
	case signed2, signed4, signed8:
		value += uint64(r.Int(2 << (format - signed2)))
	default:
		r.Fail()
	}
	return value & (math.MaxUint64 >> (64 - 8*r.wordSize))
}
