// Package exidx lowers arm's exception tables to unwind Rules (Exception
// Handling ABI for the Arm Architecture, sections 6, 7 and 10.3). They describe
// a function only where it makes a call.
package exidx

import (
	"encoding/binary"
	"sort"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// A Table is an .ARM.exidx section. The zero Table covers nothing.
type Table struct {
	Index []byte
	Addr  uint64
	// Text holds .ARM.extab, to which longer entries point.
	Text isa.Text
}

const (
	entrySize    = 8
	cannotUnwind = 1
	compact      = 1 << 31
)

// word returns a word of the index, and where it points as a 31-bit offset.
func (t Table) word(offset int) (word uint32, target uint64) {
	word = binary.LittleEndian.Uint32(t.Index[offset:])
	return word, uint64(uint32(t.Addr) + uint32(offset) + uint32(int32(word<<1)>>1))
}

// Rule returns the rule for a call at addr. Its End is NoRule if there is none.
func (t Table) Rule(addr uint64) unwind.Rule {
	next := sort.Search(len(t.Index)/entrySize, func(i int) bool {
		_, start := t.word(i * entrySize)
		return start&^1 > addr
	})
	if next == 0 {
		return unwind.Rule{End: unwind.NoRule}
	}
	entry := t.Index[next*entrySize-4:][:4]
	switch word, target := t.word(next*entrySize - 4); {
	case word == cannotUnwind: // which linkers also write for code with no entry
		return unwind.Rule{End: unwind.NoRule}
	case word&compact == 0:
		entry = t.Text.At(target)
	}
	program, ok := instructions(entry)
	if !ok {
		return unwind.Rule{End: unwind.BadRule}
	}
	return run(program)
}

// instructions unpacks the bytes of an entry, which go from high to low in words.
func instructions(entry []byte) ([]byte, bool) {
	r := wire.At(entry, 0, false)
	first := r.U32()
	program := binary.BigEndian.AppendUint32(nil, first)
	var more byte
	switch {
	case first&compact == 0: // a personality routine of GCC's kind comes first
		program = binary.BigEndian.AppendUint32(nil, r.U32())
		more, program = program[0], program[1:]
	case program[0] == 0x80:
		program = program[1:]
	case program[0] <= 0x82:
		more, program = program[1], program[2:]
	default:
		r.Fail()
	}
	for range more {
		program = binary.BigEndian.AppendUint32(program, r.U32())
	}
	return program, !r.Failed()
}

const (
	sp arch.Reg = 13 + iota
	lr
)

// A machine pops registers off a virtual stack pointer.
type machine struct {
	vsp    unwind.Loc
	popped [16]unwind.Loc
}

func (m *machine) pop(regs arch.RegSet) {
	for reg := range regs.All() {
		m.popped[reg] = unwind.Loc{Kind: unwind.AtReg, Base: m.vsp.Base, Offset: m.vsp.Offset}
		m.vsp.Offset += 4
	}
}

func run(program []byte) unwind.Rule {
	m := machine{vsp: unwind.Loc{Kind: unwind.IsReg, Base: sp}}
	r := wire.At(program, 0, false)
	for r.Len() > 0 {
		switch op := int32(r.U8()); {
		case op < 0x40:
			m.vsp.Offset += op<<2 + 4
		case op < 0x80:
			m.vsp.Offset -= op&0x3f<<2 + 4
		case op < 0x90:
			regs := arch.RegSet(op&15<<8|int32(r.U8())) << 4
			if regs == 0 || regs.Has(sp) { // "refuse to unwind", or a frame that only a signal makes
				return unwind.Rule{End: unwind.NoRule}
			}
			m.pop(regs)
		case op < 0xa0:
			m.vsp = unwind.Loc{Kind: unwind.IsReg, Base: arch.Reg(op & 15)}
			if m.popped[op&15].Kind != unwind.Same {
				return unwind.Rule{End: unwind.NoRule}
			}
		case op < 0xb0: // r4 and up, and perhaps lr
			m.pop(arch.RegSet(2<<(op&7)-1)<<4 | arch.RegSet(op>>3&1)<<lr)
		case op == 0xb0:
			r.Skip(uint64(r.Len()))
		case op == 0xb1:
			m.pop(arch.RegSet(r.U8() & 15))
		case op == 0xb2:
			m.vsp.Offset += 0x204 + int32(r.ULEB()<<2)
		case op == 0xb3: // the rest only skip floating-point registers
			m.vsp.Offset += int32(r.U8()&15)*8 + 12
		case op&^7 == 0xb8:
			m.vsp.Offset += op&7*8 + 12
		case op == 0xc8 || op == 0xc9:
			m.vsp.Offset += int32(r.U8()&15)*8 + 8
		case op&^7 == 0xd0:
			m.vsp.Offset += op&7*8 + 8
		default:
			r.Fail()
		}
	}
	if r.Failed() {
		return unwind.Rule{End: unwind.BadRule}
	}
	return m.lower()
}

func (m *machine) lower() unwind.Rule {
	rule := unwind.Rule{Method: unwind.ByExidx, CFA: m.vsp}
	for reg, loc := range m.popped {
		if loc.Kind == unwind.AtReg && loc.Base == m.vsp.Base {
			loc = unwind.Loc{Kind: unwind.AtCFA, Offset: loc.Offset - m.vsp.Offset}
		}
		if reg := arch.Reg(reg); reg >= lr && loc.Kind != unwind.Same {
			rule.PC = loc
		} else if arch.ARM.CalleeSaved.Has(reg) {
			rule.SetReg(reg, loc)
		}
	}
	if rule.PC.Kind == unwind.Same {
		// A function that calls must have saved lr, so this entry is another's.
		return unwind.Rule{End: unwind.NoRule}
	}
	return rule
}
