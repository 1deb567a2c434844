package jitdump

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/unspool/unspool/internal/wire"
)

// A Line is the source position of the code from Offset up to the next Line.
type Line struct {
	Offset uint64
	Number int
	// File is as it was written. V8 writes rubbish in place of some, though of the right length.
	File string
}

// elfHeaderSize is what V8 and LLVM add to each address, as perf once put the
// code that far into the library which it makes of it.
const elfHeaderSize = 0x40

// Lines reads a Lines record for code of some size. They are in order of Offset.
func (h Header) Lines(record []byte, codeSize uint64) (lines []Line) {
	const sameFile = "\xff"
	r := wire.At(record, PrefixSize, h.BigEndian)
	start, file := r.U64(), ""
	for count := r.U64(); count > 0; count-- {
		offset, number, _ := r.U64()-start, r.U32(), r.U32()
		name := h.fileName(&r, count > 1, start, codeSize)
		if r.Failed() {
			break
		}
		if string(name) != sameFile && string(name) != file {
			file = string(name)
		}
		if offset <= codeSize+elfHeaderSize {
			lines = append(lines, Line{offset, int(number), file})
		}
	}
	slices.SortStableFunc(lines, func(a, b Line) int { return cmp.Compare(a.Offset, b.Offset) })
	if len(lines) > 0 && lines[0].Offset >= elfHeaderSize && (h.FromV8 || lines[0].Offset == elfHeaderSize || lines[len(lines)-1].Offset > codeSize) {
		for i := range lines {
			lines[i].Offset -= elfHeaderSize
		}
	}
	return lines
}

// fileName allows for the NULs in V8's rubbish: there a name ends at the first
// NUL that an address in the code follows, or else at the padding.
func (h Header) fileName(r *wire.Reader, hasNext bool, start, codeSize uint64) []byte {
	rest := r.Data[r.Pos:]
	end := bytes.IndexByte(rest, 0)
	if h.FromV8 && !hasNext {
		end = len(bytes.TrimRight(rest, "\x00"))
	}
	for h.FromV8 && hasNext && end >= 0 && end < len(rest) {
		if next := wire.At(rest, uint64(end+1), h.BigEndian); rest[end] == 0 && next.U64()-start <= codeSize+elfHeaderSize {
			break
		}
		end++
	}
	name := r.Bytes(uint64(end))
	r.Skip(1)
	return name
}
