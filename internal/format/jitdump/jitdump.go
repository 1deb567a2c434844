// Package jitdump decodes the records of the file in which a JIT describes its code
// to perf. The format is that of perf's Documentation/jitdump-specification.txt.
// The package takes bytes, and does no I/O.
package jitdump

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/unspool/unspool/internal/wire"
)

// PID returns the number in a path such as "/tmp/jit-42.dump", or zero for the
// path of any other file.
func PID(file string) int {
	digits, isPrefixed := strings.CutPrefix(path.Base(file), "jit-")
	digits, isSuffixed := strings.CutSuffix(digits, ".dump")
	if pid, err := strconv.ParseUint(digits, 10, 31); err == nil && isPrefixed && isSuffixed {
		return int(pid)
	}
	return 0
}

// IsInjected reports whether a path is that of a library which perf inject --jit
// has made of one record, such as "jitted-42-7.so".
func IsInjected(file string) bool {
	matches, _ := path.Match("jitted-[0-9]*-[0-9]*.so", path.Base(file))
	return matches
}

// The sizes of the fields that every Header and every Record start with.
const (
	HeaderSize = 40
	PrefixSize = 16
)

// A Header starts the file.
type Header struct {
	BigEndian bool
	// Size is where the first record starts.
	Size uint32
	// CountsCycles is set if times are the processor's counter, and not nanoseconds.
	CountsCycles bool
	// FromV8 is told by what V8 puts in the padding.
	FromV8 bool
}

// ParseHeader reads at least HeaderSize bytes.
func ParseHeader(data []byte) (Header, error) {
	const magic, newestVersion, archTimestamp, v8Padding = 0x4a695444, 2, 1, 0xdeadbeef
	h := Header{BigEndian: bytes.HasPrefix(data, []byte("JiTD"))}
	r := wire.At(data, 0, h.BigEndian)
	found, version, size, _, padding := r.U32(), r.U32(), r.U32(), r.U32(), r.U32()
	r.Skip(4 + 8) // the pid, and a time on a clock that differs among writers
	flags := r.U64()
	switch {
	case r.Failed() || found != magic || size < HeaderSize:
		return h, errors.New("it does not start as a jitdump does")
	case version > newestVersion || flags&^archTimestamp != 0:
		return h, fmt.Errorf("its version (%d) or its flags (%#x) are not known", version, flags)
	}
	h.Size, h.CountsCycles, h.FromV8 = size, flags != 0, padding == v8Padding
	return h, nil
}

// A Kind is a kind of Record.
type Kind uint32

// The kinds. Lines and Unwinding come before the Load that they describe.
const (
	Load Kind = iota
	Move
	Lines
	Close
	Unwinding
)

// A Record is the fixed fields of a record, and the name of a Load.
type Record struct {
	Kind Kind
	// Size counts all of the record. The code of a Load is at its end.
	Size uint32
	Time uint64
	// Addr is where the code is, for Load, Move and Lines. From is where it was.
	Addr, From uint64
	CodeSize   uint64
	// Name shares the record's memory.
	Name []byte
}

// Prefix reads only the Kind, Size and Time of a record, and reports whether they can be one's.
func (h Header) Prefix(data []byte) (Record, bool) {
	const kinds, largest = 256, 1 << 30
	r := wire.At(data, 0, h.BigEndian)
	rec := Record{Kind: Kind(r.U32()), Size: r.U32(), Time: r.U64()}
	return rec, !r.Failed() && rec.Kind < kinds && PrefixSize <= rec.Size && rec.Size <= largest
}

// Parse reads a record from as much of its start as data has, and reports whether
// it is sound. A name that goes on past data is cut.
func (h Header) Parse(data []byte) (Record, bool) {
	rec, ok := h.Prefix(data)
	r := wire.At(data[:min(uint64(len(data)), uint64(rec.Size))], PrefixSize, h.BigEndian)
	const pidTIDAndAlias, index = 4 + 4 + 8, 8
	switch rec.Kind {
	case Load:
		r.Skip(pidTIDAndAlias)
		rec.Addr, rec.CodeSize = r.U64(), r.U64()
		r.Skip(index)
		room := uint64(rec.Size) - uint64(r.Pos)
		ok = ok && rec.CodeSize < room
		rec.Name, _, _ = bytes.Cut(r.Bytes(min(room-rec.CodeSize, uint64(r.Len()))), []byte{0})
	case Move:
		r.Skip(pidTIDAndAlias)
		rec.From, rec.Addr, rec.CodeSize = r.U64(), r.U64(), r.U64()
	case Lines:
		rec.Addr = r.U64()
	default:
	}
	return rec, ok && !r.Failed() && rec.Addr+rec.CodeSize >= rec.Addr
}

// EHFrame returns the .eh_frame of an Unwinding record, and how far from the start
// of the code its writer takes it to be. The specification puts .eh_frame_hdr
// first, but perf and the writers that it works with put that last.
func (h Header) EHFrame(record []byte, codeSize uint64) (frames []byte, offset uint64) {
	r := wire.At(record, PrefixSize, h.BigEndian)
	size, headerSize, _ := r.U64(), r.U64(), r.U64()
	data := r.Bytes(size)
	if r.Failed() || headerSize >= size {
		return nil, 0
	}
	offset = (codeSize + 7) &^ 7
	if cieID := wire.At(data, 4, h.BigEndian); cieID.U32() == 0 {
		return data[:size-headerSize], offset
	}
	return data[headerSize:], offset + headerSize
}
