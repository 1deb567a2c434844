package v8

import (
	"sort"

	"github.com/unspool/unspool/internal/wire"
)

// A sourcePosition has a bit for positions in V8's own source, and then a position
// in a script and the number of an inlined call. Each is one more than it means.
type sourcePosition uint64

func (p sourcePosition) position() int { return int(p>>1&(1<<30-1)) - 1 }
func (p sourcePosition) inlining() int { return int(p>>31&(1<<16-1)) - 1 }

// A positionTable is in order of offset, in bytecode or in machine code.
type positionTable []positionEntry

type positionEntry struct {
	offset int32
	source sourcePosition
}

// positions reads a table, which has the changes of both fields as varints.
func (h *heap) positions(array uint64) positionTable {
	table := positionTable{}
	const oddball = 0x83 // stands for a table that V8 has yet to make
	if h.is(array, oddball) {
		return table
	}
	// It starts before the first byte, where a function is entered.
	entry := positionEntry{offset: -1}
	r := wire.Reader{Data: h.bytes(array, 2*h.word)}
	for r.Len() > 0 {
		entry.offset += int32(r.ULEB() >> h.positionFlags)
		change := r.ULEB()
		if entry.source += sourcePosition(change>>1 ^ -(change & 1)); entry.source&1 == 0 {
			table = append(table, entry)
		}
	}
	h.expect(!r.Failed())
	return table
}

// find returns the index of the entry that covers an offset, or -1.
func (t positionTable) find(offset int) int {
	return sort.Search(len(t), func(i int) bool { return int(t[i].offset) > offset }) - 1
}

// baselinePositions turns a function's table for bytecode into one for its baseline
// code. That has the size of its prologue, and then of what each bytecode became.
func (l *layout) baselinePositions(sizes, bytecode []byte, source positionTable) (table positionTable) {
	const scales, wide, extraWide = 3, 0, 1
	count := len(l.bytecodeSizes) / scales
	r := wire.Reader{Data: sizes}
	for at, pc := 0, r.ULEB(); at < len(bytecode) && r.Len() > 0; pc += r.ULEB() {
		if i := source.find(at); i >= 0 && (table == nil || table[len(table)-1].source != source[i].source) {
			table = append(table, positionEntry{int32(pc), source[i].source})
		}
		row := 0
		if op := int(bytecode[at]); (op == wide || op == extraWide) && at+1 < len(bytecode) {
			row, at = (1+op)*count, at+1
		}
		if int(bytecode[at]) >= count || l.bytecodeSizes[row+int(bytecode[at])] == 0 {
			return nil
		}
		at += int(l.bytecodeSizes[row+int(bytecode[at])])
	}
	return table
}
