package srcmap

import (
	"cmp"
	"errors"
	"math"
	"slices"
)

// maxText bounds the names of one unit, which could otherwise be made to repeat
// one long string without end.
const maxText = 1 << 30

// A Builder collects the contents of a Table. Reset makes it ready, and keeps
// its memory.
type Builder struct {
	rows      []row
	sequences []sequence
	open      int // where the current sequence starts in rows
	ranges    []scopeRange
	scopes    []scope
	funcs     []function
	files     []text
	strings   []byte

	sortedRows []row
	spans      []span
	active     []scopeRange
}

// A sequence is a run of rows with rising addresses.
type sequence struct {
	addr       Offset
	first, end int
}

type scopeRange struct {
	start, end Offset
	scope      ScopeID
}

// Reset empties the Builder.
func (b *Builder) Reset() {
	b.rows, b.sequences, b.open, b.ranges, b.strings = b.rows[:0], b.sequences[:0], 0, b.ranges[:0], b.strings[:0]
	b.scopes = append(b.scopes[:0], scope{})
	b.funcs = append(b.funcs[:0], function{})
	b.files = append(b.files[:0], text{})
}

func (b *Builder) text(s string) text {
	start := len(b.strings)
	if start < maxText {
		b.strings = append(b.strings, s...)
	}
	return text{uint32(start), uint32(len(b.strings))}
}

// File adds a source file.
func (b *Builder) File(path string) FileID {
	b.files = append(b.files, b.text(path))
	return FileID(len(b.files) - 1)
}

// Func adds a function, and where it is declared.
func (b *Builder) Func(name string, file FileID, line uint32) FuncID {
	b.funcs = append(b.funcs, function{b.text(name), file, line})
	return FuncID(len(b.funcs) - 1)
}

// Scope adds a copy of a function's code: the function itself if parent is
// zero, and else a call of it that was inlined into parent.
func (b *Builder) Scope(parent ScopeID, function FuncID, callFile FileID, callLine uint32) ScopeID {
	b.scopes = append(b.scopes, scope{parent, function, callFile, callLine})
	return ScopeID(len(b.scopes) - 1)
}

// Range gives a scope some code. Where ranges overlap, the later scope wins.
func (b *Builder) Range(id ScopeID, start, end Offset) {
	b.ranges = append(b.ranges, scopeRange{start, end, id})
}

// Row adds a line to the current sequence. Of rows at one address, the last wins.
func (b *Builder) Row(addr Offset, file FileID, line uint32) {
	if n := len(b.rows); n > b.open {
		last := &b.rows[n-1]
		if addr <= last.addr {
			last.file, last.line = file, line
			return
		}
		if last.file == file && last.line == line {
			return
		}
	}
	b.rows = append(b.rows, row{addr, file, line})
}

// EndSequence says where the code of the current sequence ends.
func (b *Builder) EndSequence(addr Offset) {
	if len(b.rows) > b.open {
		b.Row(addr, 0, 0)
		b.sequences = append(b.sequences, sequence{b.rows[b.open].addr, b.open, len(b.rows)})
		b.open = len(b.rows)
	}
}

// Table returns what was collected.
func (b *Builder) Table() (*Table, error) {
	if len(b.strings) >= maxText {
		return nil, errors.New("a unit has more than 1 GiB of names")
	}
	b.sortRows()
	b.flattenRanges()
	head := header{uint32(len(b.sortedRows)), uint32(len(b.spans)), uint32(len(b.scopes)), uint32(len(b.funcs)), uint32(len(b.files))}
	return Load(slices.Concat(bytesOf([]header{head}), bytesOf(b.sortedRows), bytesOf(b.spans),
		bytesOf(b.scopes), bytesOf(b.funcs), bytesOf(b.files), b.strings))
}

func (b *Builder) sortRows() {
	slices.SortStableFunc(b.sequences, func(x, y sequence) int { return cmp.Compare(x.addr, y.addr) })
	rows := b.sortedRows[:0]
	for _, s := range b.sequences {
		// Functions that the linker folded into one have a sequence each.
		if len(rows) == 0 || s.addr >= rows[len(rows)-1].addr {
			rows = append(rows, b.rows[s.first:s.end]...)
		}
	}
	b.sortedRows = rows
}

// flattenRanges turns nested ranges into spans that name the innermost scope.
func (b *Builder) flattenRanges() {
	slices.SortFunc(b.ranges, func(x, y scopeRange) int {
		return cmp.Compare(uint64(x.start)<<32|uint64(x.scope), uint64(y.start)<<32|uint64(y.scope))
	})
	spans, active := b.spans[:0], b.active[:0] // active is sorted by scope
	mark := func(addr Offset) {
		var top ScopeID
		if len(active) > 0 {
			top = active[len(active)-1].scope
		}
		if n := len(spans); n > 0 && spans[n-1].addr == addr {
			spans = spans[:n-1]
		}
		if n := len(spans); n == 0 || spans[n-1].scope != top {
			spans = append(spans, span{addr, top})
		}
	}
	closeUpTo := func(addr Offset) {
		for len(active) > 0 && active[len(active)-1].end <= addr {
			end := active[len(active)-1].end
			for len(active) > 0 && active[len(active)-1].end <= end {
				active = active[:len(active)-1]
			}
			mark(end)
		}
	}
	for _, r := range b.ranges {
		closeUpTo(r.start)
		at := len(active)
		for at > 0 && active[at-1].scope > r.scope {
			at--
		}
		active = slices.Insert(active, at, r)
		mark(r.start)
	}
	closeUpTo(math.MaxUint32)
	b.spans, b.active = spans, active
}
