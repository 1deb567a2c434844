package gopcln

import (
	"iter"

	"github.com/unspool/unspool/internal/wire"
)

// A Func is one entry of a Table.
type Func struct {
	Name       string
	Entry, End uint64
	// Outermost is set for a function at which Go's own tracebacks end.
	Outermost bool
	// WritesSP is set for a function that sets sp to a computed value, which
	// its frame sizes do not describe.
	WritesSP bool

	table                     *Table
	spTable, files, lines     uint32
	unit                      uint32
	inlineIndexes, inlineTree uint32
}

// A Frame is a source position in a function.
type Frame struct {
	Function, File string
	Line           int
}

// Numbers from the runtime's internal/abi/symtab.go.
const (
	flagTopFrame     = 1
	flagSPWrite      = 2
	pcDataInlineTree = 2
	funcDataInlines  = 3
	noFuncData       = ^uint32(0)
)

func (t *Table) function(i int) (Func, bool) {
	f := Func{Entry: t.entry(i), End: t.entry(i + 1), table: t, inlineTree: noFuncData}
	r := wire.At(t.funcs, uint64(t.u32(t.funcs, 8*uint64(i)+4)), t.file.BigEndian())
	r.Skip(4) // the entry, again
	f.Name = wire.StringAt(t.names, uint64(r.U32()))
	r.Skip(8) // the size of the arguments, and deferreturn
	f.spTable, f.files, f.lines = r.U32(), r.U32(), r.U32()
	pcDataCount := uint64(r.U32())
	f.unit = r.U32()
	if t.magic == magicGo120 {
		r.Skip(4) // the first line
	}
	_, flags, _, funcDataCount := r.U8(), r.U8(), r.U8(), r.U8()
	f.Outermost, f.WritesSP = flags&flagTopFrame != 0, flags&flagSPWrite != 0
	if pcDataCount > pcDataInlineTree && funcDataCount > funcDataInlines {
		f.inlineIndexes = t.u32(r.Data, uint64(r.Pos)+4*pcDataInlineTree)
		f.inlineTree = t.u32(r.Data, uint64(r.Pos)+4*(pcDataCount+funcDataInlines))
	}
	return f, !r.Failed()
}

// runs yields each value of a pc-value table with the address where it ends.
func (f *Func) runs(table uint32) iter.Seq2[uint64, int32] {
	return func(yield func(uint64, int32) bool) {
		if table == 0 {
			return
		}
		r := wire.At(f.table.pcValues, uint64(table), false)
		end, value := f.Entry, int32(-1)
		for first := true; end < f.End && !r.Failed(); first = false {
			zigzag := uint32(r.ULEB())
			if zigzag == 0 && !first {
				return
			}
			value += int32(-(zigzag & 1) ^ zigzag>>1)
			end += r.ULEB() * f.table.quantum
			if !yield(end, value) {
				return
			}
		}
	}
}

// value returns what a pc-value table says at addr, or -1.
func (f *Func) value(table uint32, addr uint64) int32 {
	for end, value := range f.runs(table) {
		if addr < end {
			return value
		}
	}
	return -1
}

// FrameSize returns how far sp has moved down since the function's entry. It
// fails in the padding after the function, and for C code.
func (f *Func) FrameSize(addr uint64) (int32, bool) {
	size := f.value(f.spTable, addr)
	return size, size >= 0
}

// FirstFrameSize returns the FrameSize after the first instruction that moves sp.
func (f *Func) FirstFrameSize() int32 {
	for _, size := range f.runs(f.spTable) {
		if size > 0 {
			return size
		}
	}
	return 0
}

// inlinedCall reads a node of the inline tree: the offset of the inlined
// function's name, and an address that stands for the call.
func (f *Func) inlinedCall(data []byte, index int32) (name, callAddr uint64, ok bool) {
	nodeSize, nameAt := uint64(16), uint64(4)
	if f.table.magic == magicGo118 {
		nodeSize, nameAt = 20, 12
	}
	r := wire.At(data, uint64(f.inlineTree)+uint64(index)*nodeSize+nameAt, f.table.file.BigEndian())
	name, callAddr = uint64(r.U32()), f.Entry+uint64(r.U32())
	names := f.table.names
	startsName := name > 0 && name < uint64(len(names)) && names[name-1] == 0
	// Callers come before their callees in the tree, so a walk up it ends.
	return name, callAddr, !r.Failed() && startsName && callAddr < f.End && f.value(f.inlineIndexes, callAddr) < index
}

// holdsInlineTrees reports whether data is where the inline trees are, by
// checking that enough of their nodes make sense there.
func (t *Table) holdsInlineTrees(data []byte) bool {
	const enough = 200
	checked := 0
	for i := 0; i < t.funcCount && checked < enough; i++ {
		f, ok := t.function(i)
		if !ok || f.inlineTree == noFuncData {
			continue
		}
		for _, index := range f.runs(f.inlineIndexes) {
			if index >= 0 {
				if _, _, ok := f.inlinedCall(data, index); !ok {
					return false
				}
				checked++
			}
		}
	}
	return checked > 0
}

// Frames yields the source positions of addr, the innermost inlined one first.
func (f *Func) Frames(addr uint64) iter.Seq[Frame] {
	return func(yield func(Frame) bool) {
		t := f.table
		for f.inlineTree != noFuncData {
			index := f.value(f.inlineIndexes, addr)
			if index < 0 {
				break
			}
			name, callAddr, ok := f.inlinedCall(t.inlineData, index)
			if !ok {
				// The line at addr is that of a function whose name is lost.
				yield(Frame{Function: f.Name})
				return
			}
			if !yield(f.frame(wire.StringAt(t.names, name), addr)) {
				return
			}
			addr = callAddr
		}
		yield(f.frame(f.Name, addr))
	}
}

func (f *Func) frame(name string, addr uint64) Frame {
	frame := Frame{Function: name, Line: int(max(0, f.value(f.lines, addr)))}
	if file := f.value(f.files, addr); file >= 0 {
		offset := f.table.u32(f.table.unitFiles, 4*(uint64(f.unit)+uint64(file)))
		frame.File = wire.StringAt(f.table.fileNames, uint64(offset))
	}
	return frame
}
