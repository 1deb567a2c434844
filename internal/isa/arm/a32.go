package arm

import "github.com/unspool/unspool/internal/isa"

func (d *decoder) a32(w word) {
	if w.bits(28, 4) == 15 {
		switch {
		case w.is(0x0e000000, 0x0a000000): // blx, to Thumb
			d.branch(isa.Call, w.signed(0, 24)<<2|w.bits(24, 1)<<1|1)
		case w.is(0x0f100000, 0x04000000):
			d.vectorAccess(w)
		case w.is(0x08000000, 0x08000000):
			d.Flow = isa.Invalid
		}
		return
	}
	d.when(w.bits(28, 4))
	d.Padding = w == 0xe320f000
	load, preIndex := w.bit(20), w.bit(24)
	writeBack := w.bit(21) || !preIndex
	switch {
	case w.is(0x0e000090, 0x00000090):
		d.a32Extra(w)
	case w.is(0x0c000000, 0):
		d.a32Data(w)
	case w.is(0x0e000000, 0x04000000): // ldr and str, with an immediate
		d.access(load, !w.bit(22), w.reg(16), w.up(23, w.bits(0, 12)), preIndex, writeBack, w.reg(12))
	case w.is(0x0e000010, 0x06000000): // the same, with a register
		if writeBack {
			d.clobber(w.reg(16))
		}
		if load {
			d.clobber(w.reg(12))
		}
	case w.is(0x0ff000f0, 0x07f000f0): // udf
		d.Flow = isa.Trap
	case w.is(0x0f800000, 0x07000000): // signed multiplies, and divides
		d.clobber(w.reg(16))
	case w.is(0x0e000000, 0x06000000):
		d.Clobber(w.reg(12))
	case w.is(0x0e000000, 0x08000000):
		d.multiple(load, w.reg(16), w.bits(0, 16), w.bit(23), preIndex, w.bit(21))
	case w.is(0x0f000000, 0x0a000000):
		d.branch(isa.Jump, w.signed(0, 24)<<2)
	case w.is(0x0f000000, 0x0b000000):
		d.branch(isa.Call, w.signed(0, 24)<<2)
	case w.is(0x0f000000, 0x0f000000):
		d.Flow = isa.Syscall
		d.Clobber(0)
	default:
		d.coprocessor(w)
	}
}

// a32Extra describes multiplies, and loads and stores of halves and pairs.
func (d *decoder) a32Extra(w word) {
	first, kind := w.reg(12), w.bits(5, 2)
	load, pair := w.bit(20) || kind == 2, !w.bit(20) && kind >= 2
	writeBack := w.bit(21) || !w.bit(24)
	switch {
	case kind == 0 && w.bit(24): // exclusives
		if d.Clobber(first); w.is(0x00f00000, 0x00b00000) {
			d.Clobber(first | 1)
		}
	case kind == 0:
		if d.Clobber(w.reg(16)); w.bit(23) || w.bits(21, 2) == 2 {
			d.Clobber(first)
		}
	case w.bit(22) && pair:
		d.access(load, true, w.reg(16), w.up(23, w.bits(8, 4)<<4|w.bits(0, 4)), w.bit(24), writeBack, first, first|1)
	case w.bit(22):
		d.access(load, false, w.reg(16), w.up(23, w.bits(8, 4)<<4|w.bits(0, 4)), w.bit(24), writeBack, first)
	default:
		if writeBack {
			d.Clobber(w.reg(16))
		}
		if load && pair {
			d.Clobber(first | 1)
		}
		if load {
			d.Clobber(first)
		}
	}
}

func (d *decoder) a32Data(w word) {
	const sub, add, mov, mvn = 2, 4, 13, 15
	dst, src, op := w.reg(12), w.reg(16), w.bits(21, 4)
	immediate, shiftedLeft := w.bit(25), w.is(0x02000070, 0)
	switch {
	case w.is(0x0ffffff0, 0x012fff10):
		d.jump(w.reg(0))
	case w.is(0x0ffffff0, 0x012fff30):
		d.Flow = isa.Call
	case w.is(0x0ff000f0, 0x01200070): // bkpt
		d.Flow = isa.Trap
	case w.is(0x0ff00000, 0x03000000): // movw
		d.add(dst, isa.Zero, w.bits(16, 4)<<12|w.bits(0, 12))
	case w.is(0x0ff00000, 0x03400000): // movt
		d.Insert(dst, dst, ^0xffff, int64(int16(w.bits(16, 4)<<12|w.bits(0, 12)))<<16)
	case w.is(0x0f900080, 0x01000080): // multiplies of halves
		d.Clobber(src)
	case w.is(0x0f900000, 0x01000000): // clz, mrs and others
		d.Clobber(dst)
	case op >= 8 && op <= 11: // comparisons and hints
	case w.is(0x0ffffff0, 0x008ff100): // add pc, pc, index, lsl #2, before a row of branches
		d.Flow = isa.Indirect
		for at := d.pc; ; at += 4 {
			if next, _ := wordAt(d.text, at); !next.is(0xff000000, 0xea000000) {
				break
			}
			d.Cases = append(d.Cases, at)
		}
	case immediate && (op == add || op == sub):
		d.add(dst, src, w.up(23, rotated(w)))
	case immediate && op == mov:
		d.add(dst, isa.Zero, rotated(w))
	case immediate && op == mvn:
		d.add(dst, isa.Zero, ^rotated(w))
	case shiftedLeft && op == mov && w.bits(7, 5) == 0:
		d.add(dst, w.reg(0), 0)
	case shiftedLeft && (op == add || op == sub):
		d.addReg(dst, src, w.reg(0), w.bits(7, 5), op == sub)
	default:
		d.clobber(dst)
	}
}
