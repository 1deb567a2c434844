// Package wire decodes the integers and strings of binary formats in place.
// It knows no format.
package wire

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"unsafe"
)

// A Reader is a position in untrusted bytes. A read past the end yields zero
// and marks the Reader as failed, so a parser checks once, after a record.
type Reader struct {
	Data      []byte
	Pos       int
	BigEndian bool
	failed    bool
}

// At returns a Reader at offset pos of data.
func At(data []byte, pos uint64, bigEndian bool) Reader {
	r := Reader{Data: data, BigEndian: bigEndian}
	r.Skip(pos)
	return r
}

// Failed reports whether a read went past the end, or Fail was called.
func (r *Reader) Failed() bool { return r.failed }

// Fail marks the input as damaged and moves to its end.
func (r *Reader) Fail() { r.failed, r.Pos = true, len(r.Data) }

// Len returns the number of unread bytes.
func (r *Reader) Len() int { return len(r.Data) - r.Pos }

// Skip moves n bytes forward.
func (r *Reader) Skip(n uint64) {
	if n > uint64(r.Len()) {
		r.Fail()
		return
	}
	r.Pos += int(n)
}

// Bytes returns the next n bytes without copying them.
func (r *Reader) Bytes(n uint64) []byte {
	if n > uint64(r.Len()) {
		r.Fail()
		return nil
	}
	start := r.Pos
	r.Pos += int(n)
	return r.Data[start:r.Pos]
}

// Limit hides all but the next n bytes.
func (r *Reader) Limit(n uint64) {
	if n > uint64(r.Len()) {
		r.Fail()
		return
	}
	r.Data = r.Data[:r.Pos+int(n)]
}

// U8 reads one byte.
func (r *Reader) U8() uint8 {
	if uint(r.Pos) >= uint(len(r.Data)) {
		r.failed = true
		return 0
	}
	r.Pos++
	return r.Data[r.Pos-1]
}

// U16 reads two bytes.
func (r *Reader) U16() uint16 { return uint16(r.Uint(2)) }

// U32 reads four bytes.
func (r *Reader) U32() uint32 { return uint32(r.Uint(4)) }

// U64 reads eight bytes.
func (r *Reader) U64() uint64 { return r.Uint(8) }

// Uint reads an unsigned integer of size bytes, at most 8.
func (r *Reader) Uint(size int) uint64 {
	var word uint64
	switch {
	case size > r.Len() || uint(size) > 8:
		r.Fail()
		return 0
	case r.Len() >= 8:
		word = binary.LittleEndian.Uint64(r.Data[r.Pos:])
	default:
		var padded [8]byte
		copy(padded[:], r.Data[r.Pos:])
		word = binary.LittleEndian.Uint64(padded[:])
	}
	r.Pos += size
	unused := uint(64 - 8*size)
	if r.BigEndian {
		return bits.ReverseBytes64(word) >> unused
	}
	return word << unused >> unused
}

// Int reads a signed integer of size bytes, at most 8.
func (r *Reader) Int(size int) int64 {
	unused := uint(64 - 8*size)
	return int64(r.Uint(size)<<unused) >> unused
}

// ULEB reads an unsigned LEB128 number, dropping bits beyond 64.
func (r *Reader) ULEB() uint64 {
	var value uint64
	for shift := uint(0); ; shift += 7 {
		b := r.U8()
		value |= uint64(b&0x7f) << shift
		if b < 0x80 {
			return value
		}
	}
}

// SLEB reads a signed LEB128 number.
func (r *Reader) SLEB() int64 {
	start := r.Pos
	value := r.ULEB()
	unused := uint(max(0, 64-7*(r.Pos-start)))
	return int64(value<<unused) >> unused
}

// InitialLength reads the length that starts a DWARF record, and the size of
// the section offsets in that record.
func (r *Reader) InitialLength() (length uint64, offsetSize int) {
	const dwarf64 = 0xffffffff
	if length = r.Uint(4); length == dwarf64 {
		return r.Uint(8), 8
	}
	return length, 4
}

// CString reads a NUL-terminated string. The result shares r.Data's memory, so
// it must be cloned to outlive a mapped file.
func (r *Reader) CString() string {
	n := bytes.IndexByte(r.Data[r.Pos:], 0)
	if n < 0 {
		r.Fail()
		return ""
	}
	r.Pos += n + 1
	return unsafe.String(&r.Data[r.Pos-n-1], n)
}

// StringAt returns the NUL-terminated string at offset pos of a string table,
// or "" if there is none. Like CString, it does not copy.
func StringAt(table []byte, pos uint64) string {
	r := At(table, pos, false)
	return r.CString()
}
