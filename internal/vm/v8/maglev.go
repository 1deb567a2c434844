package v8

import (
	"cmp"
	"slices"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// checkpoints stand in for the table of positions that Maglev does not make. It
// notes a position only for each exit to the deoptimizer, which belongs to a call or
// to a check. Between two of those, code is known to be in what they have in common.
type checkpoints struct {
	// exits are by their offset, and calls by that of their return address.
	exits, calls map[int32]sourcePosition
	// all is in order. It is made when first needed, as that takes decoding the code.
	all positionTable
}

func (h *heap) checkpoints(s stamp) *checkpoints {
	// An InstructionStream has its Code, and then its relocations.
	c := &checkpoints{exits: h.exitPositions(h.bytes(h.field(s.start-h.codeBegin+heapTag, 2*h.word), 2*h.word)), calls: map[int32]sourcePosition{}}

	// The table of safepoints follows the instructions.
	const headerSize, mostEntries = 16, 1 << 16
	header := wire.At(h.read(s.end, make([]byte, headerSize)), h.safepointCount, false)
	count, sizes := header.U32(), header.U32()
	registersSize, pcSize, indexSize := uint64(sizes>>1&7), int(sizes>>4&7), uint64(sizes>>7&7)
	if sizes&1 == 0 || !h.expect(count < mostEntries && pcSize > 0) {
		return c
	}
	r := wire.Reader{Data: h.read(s.end+headerSize, make([]byte, uint64(count)*(2*uint64(pcSize)+indexSize+1+registersSize)))}
	offset := func() (n int32) {
		for i, b := range r.Bytes(uint64(pcSize)) {
			n |= int32(b) << (8 * i)
		}
		return n
	}
	for range count {
		pc := offset()
		r.Skip(indexSize)
		if source, ok := c.exits[offset()-1]; ok {
			c.calls[pc] = source
		}
		r.Skip(1 + registersSize)
	}
	return c
}

// exitPositions reads relocations, which are stored backwards. Each is a step of the
// pc and a mode, in one byte or two, and for some modes data.
func (l *layout) exitPositions(relocations []byte) map[int32]sourcePosition {
	// The modes that have data, from that of a position in a script.
	const firstWithData, position, inlining, reason, lastWithData, longStep = -2, 0, 1, 2, 4, 5
	slices.Reverse(relocations)
	exits := map[int32]sourcePosition{}
	pc := -l.pastExit
	for r := (wire.Reader{Data: relocations}); r.Len() > 0; {
		first := r.U8()
		mode := int(first>>2) - l.positionMode
		switch {
		case first&3 != 3:
			pc += int32(first >> 2)
			continue
		case mode == longStep:
			pc += int32(r.ULEB() << 6)
			continue
		}
		switch pc += int32(r.U8()); {
		case mode == position:
			exits[pc] = sourcePosition(r.U32()+1) << 1
		case mode == inlining:
			exits[pc] |= sourcePosition(r.U32()+1) << 31
		case mode == reason:
			r.Skip(1)
		case firstWithData <= mode && mode <= lastWithData:
			r.Skip(4)
		}
	}
	return exits
}

// around returns the checkpoints before and after a pc, which may be the same, or zeros.
func (c *checkpoints) around(set *isa.Set, text isa.Bytes, pc unwind.PC) (before, after sourcePosition) {
	// A frame whose code has been deoptimized returns to its call's exit.
	if source := cmp.Or(c.calls[int32(pc.Addr-text.Addr)], c.exits[int32(pc.Addr-text.Addr)]); pc.Returning && source != 0 {
		return source, source
	}
	if c.all == nil {
		c.findAll(set, text)
	}
	i := c.all.find(int(pc.Lookup() - text.Addr))
	if i < 0 || i == len(c.all)-1 {
		return 0, 0
	}
	return c.all[i].source, c.all[i+1].source
}

func (c *checkpoints) findAll(set *isa.Set, text isa.Bytes) {
	// A slow path is out of line, and ends with a jump back to just past its branch.
	const branchSlack = 32
	var slowPaths []positionEntry // by where they return to
	var pending sourcePosition
	c.all = positionTable{}
	for at := uint64(0); at < uint64(len(text.Data)); {
		in := set.Decode(text, text.Addr+at)
		next, to := at+max(uint64(in.Size), set.Alignment), int32(in.To-text.Addr)
		source := c.calls[int32(next)]
		if in.Flow == isa.Jump && in.To-text.Addr < uint64(len(text.Data)) {
			source = c.exits[to]
		}
		switch {
		case source != 0:
			c.all, pending = append(c.all, positionEntry{int32(at), source}), source
		case in.Flow == isa.Jump && !in.Conditional && pending != 0 && 0 <= to && to < int32(at)-branchSlack && set.Decode(text, text.Addr+next).Flow == isa.Trap:
			slowPaths = append(slowPaths, positionEntry{to - 1, pending})
		}
		if in.Flow == isa.Trap || in.Flow == isa.Return || in.Flow == isa.Jump && !in.Conditional {
			// What follows is another block, which may be of any function.
			if pending = 0; in.Flow == isa.Trap {
				c.all = append(c.all, positionEntry{int32(at), 0})
			}
		}
		at = next
	}
	c.all = append(c.all, slowPaths...)
	slices.SortStableFunc(c.all, func(a, b positionEntry) int { return cmp.Compare(a.offset, b.offset) })
}
