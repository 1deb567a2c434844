package arm

import (
	"encoding/binary"
	"math/bits"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/wire"
)

func halfAt(text isa.Text, addr uint64) (word, bool) {
	if code := text.At(addr); len(code) >= 2 {
		return word(binary.LittleEndian.Uint16(code)), true
	}
	return 0, false
}

// startsWide reports whether an instruction that starts with half has another.
func startsWide(half word) bool { return half >= 0xe800 }

func (d *decoder) thumb(addr uint64) {
	first, ok := halfAt(d.text, addr)
	second, more := halfAt(d.text, addr+2)
	if !ok || startsWide(first) && !more {
		d.Flow = isa.Invalid
		return
	}
	d.when(conditionAt(d.text, addr))
	d.Padding = first == 0xbf00
	if d.Size = 2; startsWide(first) {
		d.Size = 4
		d.thumb32(first<<16 | second)
	} else {
		d.thumb16(first)
	}
}

// conditionAt returns the condition that an earlier IT puts on addr.
func conditionAt(text isa.Text, addr uint64) int64 {
	const reach = 14 // the IT, and three wide instructions
	for it := addr - 2; addr-it <= reach; it -= 2 {
		w, _ := halfAt(text, it)
		if !w.is(0xff00, 0xbf00) || w.bits(0, 4) == 0 || !startsInstruction(text, it) {
			continue
		}
		state, at := w.bits(0, 8), it+2
		for ; at < addr && state&15 != 0; at += 2 {
			if half, _ := halfAt(text, at); startsWide(half) {
				at += 2
			}
			state = state&0xe0 | state<<1&0x1f
		}
		if at == addr && state&15 != 0 {
			return state >> 4
		}
		break
	}
	return always
}

// startsInstruction tells a first halfword from a second. One that cannot start
// a wide instruction always ends an instruction, so count from there.
func startsInstruction(text isa.Text, addr uint64) bool {
	const patience = 64
	run := uint64(0)
	for ; run < patience; run++ {
		if half, _ := halfAt(text, addr-2-2*run); !startsWide(half) {
			break
		}
	}
	return run%2 == 0
}

func (d *decoder) thumb16(w word) {
	low, mid, high := w.lowReg(0), w.lowReg(3), w.lowReg(8)
	anyReg := low | arch.Reg(w.bits(7, 1)<<3)
	switch {
	case w.is(0xffc0, 0x0000): // movs
		d.add(low, mid, 0)
	case w.is(0xf800, 0x0000): // lsls
		d.addReg(low, isa.Zero, mid, w.bits(6, 5), false)
	case w.is(0xfc00, 0x1800):
		d.addReg(low, mid, w.lowReg(6), 0, w.bit(9))
	case w.is(0xfc00, 0x1c00):
		d.add(low, mid, -w.up(9, w.bits(6, 3)))
	case w.is(0xf800, 0x2000):
		d.add(high, isa.Zero, w.bits(0, 8))
	case w.is(0xf000, 0x3000):
		d.add(high, high, -w.up(11, w.bits(0, 8)))
	case w.is(0xf800, 0x2800), w.is(0xffc0, 0x4200), w.is(0xff80, 0x4280), w.is(0xff00, 0x4500): // comparisons
	case w.is(0xff00, 0x4400):
		d.addReg(anyReg, anyReg, w.reg(3), 0, false)
	case w.is(0xff00, 0x4600):
		d.add(anyReg, w.reg(3), 0)
	case w == 0x4778: // bx pc, to the A32 code that follows
		d.Flow, d.To = isa.Jump, d.pc&^3
	case w.is(0xff87, 0x4700):
		d.jump(w.reg(3))
	case w.is(0xff87, 0x4780):
		d.Flow = isa.Call
	case w.is(0xff00, 0x4700):
		d.Flow = isa.Invalid
	case w.is(0xf800, 0x4800):
		d.access(true, true, pc, 4*w.bits(0, 8), true, false, high)
	case w.is(0xf000, 0x6000):
		d.access(w.bit(11), true, mid, 4*w.bits(6, 5), true, false, low)
	case w.is(0xf000, 0x9000):
		d.access(w.bit(11), true, sp, 4*w.bits(0, 8), true, false, high)
	case w.is(0xf000, 0x5000) && w.bits(9, 3) < 3, w.is(0xf800, 0x7000), w.is(0xf800, 0x8000): // other stores
	case w < 0x9000:
		d.Clobber(low)
	case w.is(0xf800, 0xa000):
		d.Clobber(high)
	case w.is(0xf800, 0xa800):
		d.add(high, sp, 4*w.bits(0, 8))
	case w.is(0xf000, 0xb000):
		d.thumbMisc(w)
	case w.is(0xf000, 0xc000):
		d.multiple(w.bit(11), high, w.bits(0, 8), true, false, !w.bit(11) || !w.bit(uint(high)))
	case w.is(0xff00, 0xde00): // udf
		d.Flow = isa.Trap
	case w.is(0xff00, 0xdf00):
		d.Flow = isa.Syscall
		d.Clobber(0)
	case w.is(0xf000, 0xd000):
		d.when(w.bits(8, 4))
		d.branch(isa.Jump, 2*w.signed(0, 8))
	default:
		d.branch(isa.Jump, 2*w.signed(0, 11))
	}
}

func (d *decoder) thumbMisc(w word) {
	switch {
	case w.is(0xff00, 0xb000):
		d.add(sp, sp, -w.up(7, 4*w.bits(0, 7)))
	case w.is(0xf500, 0xb100): // cbz and cbnz
		d.branch(isa.Jump, w.bits(9, 1)<<6|w.bits(3, 5)<<1)
		d.Conditional = true
	case w.is(0xfe00, 0xb400):
		d.multiple(false, sp, w.bits(8, 1)<<lr|w.bits(0, 8), false, true, true)
	case w.is(0xfe00, 0xbc00):
		d.multiple(true, sp, w.bits(8, 1)<<pc|w.bits(0, 8), true, false, true)
	case w.is(0xf700, 0xb200): // extensions and byte swaps
		d.Clobber(w.lowReg(0))
	case w.is(0xff00, 0xbe00): // bkpt
		d.Flow = isa.Trap
	case !w.is(0xff00, 0xbf00): // but for it and hints
		d.Flow = isa.Invalid
	}
}

func (d *decoder) thumb32(w word) {
	load, base := w.bit(20), w.reg(16)
	switch {
	case w.is(0xffc00000, 0xe8800000), w.is(0xffc00000, 0xe9000000):
		d.multiple(load, base, w.bits(0, 16), w.bit(23), w.bit(24), w.bit(21))
	case w.is(0xfff0ffe0, 0xe8d0f000):
		d.tableBranch(base, w.reg(0), 1<<w.bits(4, 1))
	case w.is(0xff600000, 0xe8400000): // exclusives
		for _, reg := range []arch.Reg{w.reg(12), w.reg(8), w.reg(0)} {
			if reg < sp {
				d.Clobber(reg)
			}
		}
	case w.is(0xfe400000, 0xe8400000): // ldrd and strd
		d.access(load, true, base, w.up(23, 4*w.bits(0, 8)), w.bit(24), w.bit(21), w.reg(12), w.reg(8))
	case w.is(0xfe000000, 0xea000000), w.is(0xf8008000, 0xf0000000):
		d.thumbData(w)
	case w.is(0xf8008000, 0xf0008000):
		d.thumbControl(w)
	case w.is(0xff100000, 0xf9000000):
		d.vectorAccess(w)
	case w.is(0xfe000000, 0xf8000000):
		d.thumbAccess(w)
	case w.is(0xff800000, 0xfb800000) && w.reg(12) != pc: // long multiplies
		d.Clobber(w.reg(12), w.reg(8))
	case w.is(0xfe000000, 0xfa000000):
		d.Clobber(w.reg(8))
	case w.is(0xef000000, 0xef000000): // vector arithmetic
	case w.is(0xec000000, 0xec000000):
		d.coprocessor(w)
	default:
		d.Flow = isa.Invalid
	}
}

// tableBranch describes tbb and tbh. The comparison before one gives the size of
// its table. Without that, only the first entry is sure to be one.
func (d *decoder) tableBranch(base, index arch.Reg, entrySize uint64) {
	const reach = 16
	d.Flow = isa.Indirect
	start, entries := d.pc&^1, uint64(1)
	for at := start - 6; start-at <= reach && entries == 1; at -= 2 {
		first, _ := halfAt(d.text, at)
		second, _ := halfAt(d.text, at+2)
		if first.is(0xf800, 0x2800) && first.lowReg(8) == index {
			entries += uint64(first.bits(0, 8))
		} else if first == 0xf1b0|word(index) && second.is(0xff00, 0x0f00) {
			entries += uint64(second.bits(0, 8))
		}
	}
	table := wire.At(d.text.At(start), 0, false)
	for i := uint64(0); i < entries && base == pc; i++ {
		distance := 2 * table.Uint(int(entrySize))
		if distance < entries*entrySize {
			break
		}
		d.Cases = append(d.Cases, d.pc+distance)
	}
}

func (d *decoder) thumbAccess(w word) {
	load, whole, base, reg := w.bit(20), w.bits(21, 2) == 2, w.reg(16), w.reg(12)
	switch {
	case load && reg == pc && !whole: // preloads
	case base == pc:
		d.access(load, whole, base, w.up(23, w.bits(0, 12)), true, false, reg)
	case w.bit(23):
		d.access(load, whole, base, w.bits(0, 12), true, false, reg)
	case w.bit(11):
		d.access(load, whole, base, w.up(9, w.bits(0, 8)), w.bit(10), w.bit(8), reg)
	case load:
		d.clobber(reg)
	}
}

func (d *decoder) thumbData(w word) {
	const orr, orn, add, sub = 2, 3, 8, 13
	dst, src, op := w.reg(8), w.reg(16), w.bits(21, 4)
	imm12 := w.bits(26, 1)<<11 | w.bits(12, 3)<<8 | w.bits(0, 8)
	shift := w.bits(12, 3)<<2 | w.bits(6, 2)
	modified, shiftedLeft := w.is(0xfa000000, 0xf0000000), w.is(0xfe000030, 0xea000000)
	switch {
	case dst == pc: // comparisons
	case w.is(0xfbf00000, 0xf2000000), w.is(0xfbf00000, 0xf2a00000): // addw and subw
		d.add(dst, src, -w.up(23, imm12))
	case w.is(0xfbf00000, 0xf2400000): // movw
		d.add(dst, isa.Zero, w.bits(16, 4)<<12|imm12)
	case w.is(0xfbf00000, 0xf2c00000): // movt
		d.Insert(dst, dst, ^0xffff, int64(int16(w.bits(16, 4)<<12|imm12))<<16)
	case modified && op == add:
		d.add(dst, src, expand(imm12))
	case modified && op == sub:
		d.add(dst, src, -expand(imm12))
	case modified && op == orr && src == pc:
		d.add(dst, isa.Zero, expand(imm12))
	case modified && op == orn && src == pc:
		d.add(dst, isa.Zero, ^expand(imm12))
	case shiftedLeft && (op == add || op == sub):
		d.addReg(dst, src, w.reg(0), shift, op == sub)
	case shiftedLeft && op == orr && src == pc:
		d.addReg(dst, isa.Zero, w.reg(0), shift, false)
	default:
		d.Clobber(dst)
	}
}

// expand is the manual's ThumbExpandImm.
func expand(imm12 int64) int64 {
	if imm12>>10 == 0 {
		return imm12 & 0xff * [...]int64{1, 0x00010001, 0x01000100, 0x01010101}[imm12>>8]
	}
	return int64(bits.RotateLeft32(uint32(0x80|imm12&0x7f), -int(imm12>>7)))
}

func (d *decoder) thumbControl(w word) {
	sign, j1, j2 := w.signed(26, 1), w.bits(13, 1), w.bits(11, 1)
	far := sign<<24 | (^(j1^sign)&1)<<23 | (^(j2^sign)&1)<<22 | w.bits(16, 10)<<12 | w.bits(0, 11)<<1
	switch {
	case w.is(0x5000, 0x1000):
		d.branch(isa.Jump, far)
	case w.is(0x5000, 0x5000):
		d.branch(isa.Call, far)
	case w.is(0x5000, 0x4000): // blx, to A32
		d.Flow, d.To = isa.Call, d.pc&^3+uint64(far)
	case w.bits(22, 4) < always:
		d.when(w.bits(22, 4))
		d.branch(isa.Jump, sign<<20|j2<<19|j1<<18|w.bits(16, 6)<<12|w.bits(0, 11)<<1)
	case w.is(0xfff0f000, 0xf7f0a000): // udf
		d.Flow = isa.Trap
	case w.is(0xffe00000, 0xf3e00000): // mrs
		d.Clobber(w.reg(8))
	}
}
