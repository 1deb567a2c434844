// Package arm decodes 32-bit arm, in both its A32 and its Thumb-2 encoding. The
// names of encodings are those of the ARMv7-A Architecture Reference Manual,
// chapters A5 and A6.
package arm

import (
	"encoding/binary"
	"math/bits"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
)

// Set is arm under Linux's EABI.
var Set = &isa.Set{
	Arch: arch.ARM, Decode: decode, CallBefore: isa.CallOfSize(decode, 4, 2), IsData: isData, Stub: stub, Alignment: 2,
	SyscallNumber: 7, Exit: 1,
	// A ucontext, after a siginfo in the case of rt_sigreturn.
	SignalFrames: map[int32]isa.SignalFrame{119: signalFrame(32), 173: signalFrame(128 + 32)},
}

func signalFrame(first int32) isa.SignalFrame {
	return isa.SignalFrame{Regs: isa.Consecutive(first, 4, 15), PC: first + 15*4, Status: first + 16*4}
}

const (
	sp arch.Reg = 13 + iota
	lr
	pc
)

const always = 14

// A word is an A32 instruction, or a Thumb one with its first halfword on top.
type word uint32

func (w word) is(mask, value word) bool     { return w&mask == value }
func (w word) bits(low, count uint) int64   { return int64(isa.Bits(uint32(w), low, count)) }
func (w word) signed(low, count uint) int64 { return isa.Signed(uint32(w), low, count) }
func (w word) bit(n uint) bool              { return w>>n&1 != 0 }
func (w word) reg(low uint) arch.Reg        { return arch.Reg(w.bits(low, 4)) }
func (w word) lowReg(low uint) arch.Reg     { return arch.Reg(w.bits(low, 3)) }

// up gives an offset the sign that a bit of w selects.
func (w word) up(bit uint, offset int64) int64 {
	if w.bit(bit) {
		return offset
	}
	return -offset
}

func wordAt(text isa.Text, addr uint64) (word, bool) {
	if code := text.At(addr); len(code) >= 4 {
		return word(binary.LittleEndian.Uint32(code)), true
	}
	return 0, false
}

// A decoder builds one instruction, in either encoding.
type decoder struct {
	isa.Insn
	text isa.Text
	// pc is what the instruction reads as that register, with the Thumb bit.
	pc uint64
}

func decode(text isa.Text, addr uint64) isa.Insn {
	d := decoder{Insn: isa.Insn{Flow: isa.Next}, text: text}
	if addr&1 != 0 {
		d.pc = addr + 4
		d.thumb(addr &^ 1)
	} else if w, ok := wordAt(text, addr); ok && addr%4 == 0 {
		d.Size, d.pc = 4, addr+8
		d.a32(w)
	} else {
		d.Flow = isa.Invalid
	}
	return d.Insn
}

// when makes the instruction depend on a condition code.
func (d *decoder) when(condition int64) {
	if condition < always {
		d.Conditional, d.Predicate = true, uint8(16+condition)
	}
}

func (d *decoder) branch(flow isa.Flow, distance int64) { d.Flow, d.To = flow, d.pc+uint64(distance) }

// jump goes to the address in a register.
func (d *decoder) jump(reg arch.Reg) {
	if d.Flow = isa.Indirect; reg == lr {
		d.Flow = isa.Return
	}
	d.AddImm(isa.Target, reg, 0)
}

func (d *decoder) clobber(regs ...arch.Reg) {
	for _, reg := range regs {
		if reg == pc {
			d.Flow = isa.Indirect
		} else {
			d.Clobber(reg)
		}
	}
}

func (d *decoder) add(dst, src arch.Reg, imm int64) {
	switch {
	case dst == pc && imm == 0:
		d.jump(src)
	case dst == pc || src == pc:
		d.clobber(dst)
	default:
		d.AddImm(dst, src, int64(int32(imm)))
	}
}

func (d *decoder) addReg(dst, a, b arch.Reg, shift int64, subtract bool) {
	if dst == pc || a == pc || b == pc {
		d.clobber(dst)
	} else {
		d.AddReg(dst, a, b, shift, subtract)
	}
}

// access describes a load or store of consecutive words, or if whole is clear,
// of something smaller.
func (d *decoder) access(load, whole bool, base arch.Reg, offset int64, preIndex, writeBack bool, regs ...arch.Reg) {
	if base == pc {
		// A large frame's size comes from a literal pool.
		literal, ok := wordAt(d.text, d.pc&^3+uint64(offset))
		if load && whole && ok && len(regs) == 1 && regs[0] != pc {
			d.AddImm(regs[0], isa.Zero, int64(int32(literal)))
		} else if load {
			d.clobber(regs...)
		}
		return
	}
	if d.AddImm(isa.Scratch, base, 0); preIndex {
		d.AddImm(isa.Scratch, base, offset)
	}
	if writeBack && offset < 0 {
		d.AddImm(base, base, offset)
	}
	d.transfer(load, whole, base, regs)
	if writeBack && offset >= 0 {
		d.AddImm(base, base, offset)
	}
}

// transfer moves consecutive words between regs and the address in Scratch.
func (d *decoder) transfer(load, whole bool, base arch.Reg, regs []arch.Reg) {
	for i, reg := range regs {
		switch {
		case reg == pc && load && (base == sp || len(regs) > 1):
			d.Flow = isa.Return
			d.Transfer(true, isa.Target, isa.Scratch, int64(4*i))
		case whole && reg != pc:
			d.Transfer(load, reg, isa.Scratch, int64(4*i))
		case load:
			d.clobber(reg)
		}
	}
}

// multiple describes ldm and stm, and so push and pop.
func (d *decoder) multiple(load bool, base arch.Reg, list int64, up, before, writeBack bool) {
	regs := make([]arch.Reg, 0, 16)
	for reg := range arch.RegSet(list).All() {
		regs = append(regs, reg)
	}
	if len(regs) == 0 || base == pc {
		d.Flow = isa.Invalid
		return
	}
	size, lowest := int64(4*len(regs)), int64(0)
	if !up {
		lowest = -size
	}
	if up == before {
		lowest += 4
	}
	if d.AddImm(isa.Scratch, base, lowest); writeBack && !up {
		d.AddImm(base, base, -size)
	}
	if d.transfer(load, true, base, regs); writeBack && up {
		d.AddImm(base, base, size)
	}
}

// coprocessor describes floating-point and system instructions, which are the
// same in both encodings.
func (d *decoder) coprocessor(w word) {
	switch {
	case w.is(0x0fe00000, 0x0c400000): // vmov of two registers
		if w.bit(20) {
			d.Clobber(w.reg(12), w.reg(16))
		}
	case w.is(0x0e200000, 0x0c200000): // vpush, vpop, and others that write back
		d.add(w.reg(16), w.reg(16), w.up(23, 4*w.bits(0, 8)))
	case w.is(0x0f100010, 0x0e100010) && w.reg(12) != pc: // vmov and mrc
		d.Clobber(w.reg(12))
	}
}

// vectorAccess describes vld and vst, which may advance their base.
func (d *decoder) vectorAccess(w word) {
	if w.reg(0) != pc {
		d.clobber(w.reg(16))
	}
}

// isData looks for the load of a literal at addr, or after some padding there.
func isData(text isa.Text, addr uint64) bool {
	const reach, shortNop, wideNop = 4096, 0xbf00, 0xf3af
	isThumb := addr&1 != 0
	addr &^= 1
	if half, _ := halfAt(text, addr); isThumb && half == shortNop {
		addr += 2
	}
	if half, _ := halfAt(text, addr); isThumb && half == wideNop {
		addr += 4
	}
	from := addr - reach
	for len(text.At(from)) < int(addr-from)+4 && from < addr {
		from += 64
	}
	code := text.At(from)
	for at := from; at < addr && addr%4 == 0; at += 2 {
		w := word(binary.LittleEndian.Uint32(code[at-from:]))
		wide, distance := w<<16|w>>16, int64(addr-(at+4)&^3)
		if !isThumb {
			distance = int64(addr - at - 8)
			if at%4 == 0 && (w.is(0x0fff0000, 0x059f0000) && w.bits(0, 12) == distance || w.is(0x0fbf0e00, 0x0d9f0a00) && 4*w.bits(0, 8) == distance) {
				return true
			}
		} else if (w.is(0xf800, 0x4800) && 4*w.bits(0, 8) == distance || wide.is(0xffff0000, 0xf8df0000) && wide.bits(0, 12) == distance ||
			wide.is(0xffbf0e00, 0xed9f0a00) && 4*wide.bits(0, 8) == distance) && startsInstruction(text, at) { // ldr, ldr.w and vldr
			return true
		}
	}
	return false
}

func rotated(w word) int64 {
	return int64(bits.RotateLeft32(uint32(w.bits(0, 8)), -2*int(w.bits(8, 4))))
}

// stub reads an entry: add ip, pc; add ip, ip, once or twice; ldr pc, [ip]!. The
// table's header starts by pushing lr.
func stub(text isa.Text, table, addr uint64) (isa.Stub, bool) {
	const longest, pushLR = 32, 0xe52de004
	at := func(addr uint64) word {
		w, _ := wordAt(text, addr)
		return w
	}
	isJump := func(addr uint64) bool { return at(addr).is(0xff50f000, 0xe510f000) }
	addr &^= 3
	s := isa.Stub{Start: addr, End: addr + 4, Link: lr}
	for s.Start > table && addr-s.Start < longest && !isJump(s.Start-4) {
		s.Start -= 4
	}
	for s.End-addr < longest && !isJump(s.End-4) {
		s.End += 4
	}
	if at(s.Start) == pushLR && addr > s.Start {
		s.Pushed, s.LinkBelow = 4, 4
	}
	for next := s.Start; next < s.End; next += 4 {
		switch w := at(next); {
		case w.is(0xfffff000, 0xe28fc000):
			s.Start, s.Slot = min(addr, next), next+8+uint64(rotated(w))
		case w.is(0xfffff000, 0xe28cc000):
			s.Slot += uint64(rotated(w))
		case w.is(0xffdff000, 0xe59cf000):
			s.Slot = uint64(uint32(s.Slot) + uint32(w.bits(0, 12)))
		}
	}
	return s, isJump(s.End - 4)
}
