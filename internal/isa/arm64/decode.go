// Package arm64 decodes AArch64. The names of encodings are those of the Arm
// Architecture Reference Manual, chapter C4.
package arm64

import (
	"encoding/binary"
	"math/bits"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
)

// A signal frame is a siginfo, the start of a ucontext, and a fault address,
// followed by x0 to x30, sp and pc.
const savedRegs = 128 + 176 + 8

// Set is AArch64 under Linux.
var Set = &isa.Set{
	Arch: arch.ARM64, Decode: decode, CallBefore: callBefore, Stub: stub, Alignment: 4,
	SyscallNumber: 8, Exit: 93,
	SignalFrames: map[int32]isa.SignalFrame{139: {Regs: isa.Consecutive(savedRegs, 8, 32), PC: savedRegs + 32*8}},
}

const (
	link arch.Reg = 30
	nop  word     = 0xd503201f
)

// A word is an instruction.
type word uint32

func wordAt(text isa.Text, addr uint64) word {
	if code := text.At(addr); len(code) >= 4 && addr%4 == 0 {
		return word(binary.LittleEndian.Uint32(code))
	}
	return 0 // which is udf
}

func (w word) is(mask, value word) bool     { return w&mask == value }
func (w word) bits(low, count uint) int64   { return int64(isa.Bits(uint32(w), low, count)) }
func (w word) signed(low, count uint) int64 { return isa.Signed(uint32(w), low, count) }
func (w word) bit(n uint) bool              { return w>>n&1 != 0 }

// regOrSP reads a register field in which 31 is sp, and reg one in which it is zero.
func (w word) regOrSP(low uint) arch.Reg { return arch.Reg(w.bits(low, 5)) }

func (w word) reg(low uint) arch.Reg {
	if w.regOrSP(low) == 31 {
		return isa.Zero
	}
	return w.regOrSP(low)
}

func decode(text isa.Text, addr uint64) isa.Insn {
	w := wordAt(text, addr)
	in := isa.Insn{Size: 4, Flow: isa.Next, Padding: w == nop}
	switch {
	case w.is(0x1c000000, 0x10000000):
		immediate(&in, w, addr)
	case w.is(0x1c000000, 0x14000000):
		control(&in, w, addr)
		if in.To == 0 && in.Flow == isa.Call {
			in.Slot = slotBefore(text, addr)
		}
	case w.is(0x0a000000, 0x08000000):
		loadStore(&in, w)
	case w.is(0x0e000000, 0x0a000000):
		registers(&in, w)
	case w.is(0x5f20fc00, 0x1e200000), w.is(0x9fe0ec00, 0x0e002c00): // fmov and fcvt; smov and umov
		if toVector := w.is(0x5f20fc00, 0x1e200000) && (w.bits(17, 2) == 1 || w.bits(16, 3) == 7); !toVector {
			in.Clobber(w.reg(0))
		}
	case w.is(0xffa0f800, 0x04205000): // addvl and addpl
		in.Clobber(w.regOrSP(0))
	case w.is(0x1a000000, 0):
		if !w.bit(26) { // else it is SVE
			in.Flow = isa.Invalid
		}
	}
	return in
}

func immediate(in *isa.Insn, w word, addr uint64) {
	switch wide := w.bit(31); {
	case w.is(0x1f000000, 0x10000000): // adr and adrp
		in.AddImm(w.reg(0), isa.Zero, pcRelative(w, addr))
	case w.is(0x3f800000, 0x11000000) && wide: // add and sub, without flags
		imm := w.bits(10, 12) << (12 * w.bits(22, 1))
		in.AddImm(w.regOrSP(0), w.regOrSP(5), imm*(1-2*w.bits(30, 1)))
	case w.is(0x7f800000, 0x52800000): // movz
		in.AddImm(w.reg(0), isa.Zero, w.bits(5, 16)<<(16*w.bits(21, 2)))
	case w.is(0xff800000, 0x92800000): // movn
		in.AddImm(w.reg(0), isa.Zero, ^(w.bits(5, 16) << (16 * w.bits(21, 2))))
	case w.is(0x7f800000, 0x72800000): // movk
		shift := 16 * w.bits(21, 2)
		in.Insert(w.reg(0), w.reg(0), 0xffff<<shift, w.bits(5, 16)<<shift)
	case w.is(0xffc003e0, 0xb24003e0): // mov of a 64-bit mask
		in.AddImm(w.regOrSP(0), isa.Zero, int64(bits.RotateLeft64(1<<(w.bits(10, 6)+1)-1, -int(w.bits(16, 6)))))
	case w.is(0x3f000000, 0x11000000), w.is(0x1f800000, 0x12000000) && w.bits(29, 2) != 3: // these can write sp
		in.Clobber(w.regOrSP(0))
	default:
		in.Clobber(w.reg(0))
	}
}

func pcRelative(w word, addr uint64) int64 {
	distance := w.signed(5, 19)<<2 | w.bits(29, 2)
	if w.bit(31) {
		return int64(addr)&^0xfff + distance<<12
	}
	return int64(addr) + distance
}

func registers(in *isa.Insn, w word) {
	switch {
	case w.is(0xffe0ffe0, 0xaa0003e0): // mov
		in.AddImm(w.reg(0), w.reg(16), 0)
	case w.is(0xbfe00000, 0x8b000000): // add and sub, with lsl
		in.AddReg(w.reg(0), w.reg(5), w.reg(16), w.bits(10, 6), w.bit(30))
	case w.is(0xbfe06000, 0x8b206000): // the same, extended by uxtx or sxtx
		in.AddReg(w.regOrSP(0), w.regOrSP(5), w.reg(16), w.bits(10, 3), w.bit(30))
	case w.is(0x3fe00000, 0x0b200000):
		in.Clobber(w.regOrSP(0))
	case w.is(0x1fe00000, 0x1a400000): // ccmp and ccmn
	case w.is(0xffff8000, 0xdac10000): // signing a pointer keeps it, as far as a walk cares
	default:
		in.Clobber(w.reg(0))
	}
}

func control(in *isa.Insn, w word, addr uint64) {
	branch := func(flow isa.Flow, distance int64, conditional bool) {
		in.Flow, in.To, in.Conditional = flow, addr+uint64(distance*4), conditional
	}
	switch {
	case w.is(0xfc000000, 0x14000000):
		branch(isa.Jump, w.signed(0, 26), false)
	case w.is(0xfc000000, 0x94000000):
		branch(isa.Call, w.signed(0, 26), false)
	case w.is(0xff000000, 0x54000000), w.is(0x7e000000, 0x34000000): // b.cond; cbz and cbnz
		branch(isa.Jump, w.signed(5, 19), true)
	case w.is(0x7e000000, 0x36000000): // tbz and tbnz
		branch(isa.Jump, w.signed(5, 14), true)
	case w.is(0xfeff0000, 0xd63f0000): // blr, signed or not
		in.Flow = isa.Call
	case w.is(0xffff0000, 0xd65f0000), w.is(0xfffffc00, 0xd61f0000) && w.reg(5) == link:
		in.Flow = isa.Return
		if from := w.reg(5); from == isa.Zero { // retaa and retab
			in.AddImm(isa.Target, link, 0)
		} else {
			in.AddImm(isa.Target, from, 0)
		}
	case w.is(0xfeff0000, 0xd61f0000):
		in.Flow = isa.Indirect
	case w.is(0xffe0001f, 0xd4000001):
		in.Flow = isa.Syscall
		in.Clobber(0)
	case w.is(0xff000000, 0xd4000000): // brk and hlt
		in.Flow = isa.Trap
	case w.is(0xffe00000, 0xd5200000): // mrs
		in.Clobber(w.reg(0))
	case !w.is(0xffc00000, 0xd5000000):
		in.Flow = isa.Invalid
	}
}

func loadStore(in *isa.Insn, w word) {
	vector, base := w.bit(26), w.regOrSP(5)
	// access describes consecutive registers. Indexing 1 is post and 3 is pre.
	access := func(load, whole bool, offset, indexing int64, regs ...arch.Reg) {
		in.AddImm(isa.Scratch, base, offset)
		if indexing == 1 {
			in.AddImm(isa.Scratch, base, 0)
		}
		if indexing == 3 {
			in.AddImm(base, base, offset)
		}
		for i, reg := range regs {
			if whole && !vector {
				in.Transfer(load, reg, isa.Scratch, int64(8*i))
			} else if load && !vector {
				in.Clobber(reg)
			}
		}
		if indexing == 1 {
			in.AddImm(base, base, offset)
		}
	}
	size, opc := w.bits(30, 2), w.bits(22, 2)
	prefetch := size == 3 && opc == 2
	switch {
	case w.is(0x3a000000, 0x28000000): // pairs
		scale := 2 + size>>1
		if vector {
			scale = 2 + size
		}
		access(w.bit(22), size == 2, w.signed(15, 7)<<scale, w.bits(23, 2), w.reg(0), w.reg(10))
	case w.is(0x3b000000, 0x39000000) && !prefetch: // unsigned offset
		access(opc != 0, size == 3, w.bits(10, 12)<<size, 0, w.reg(0))
	case w.is(0x3b200000, 0x38000000) && !prefetch: // unscaled, pre-indexed and post-indexed
		access(opc != 0, size == 3, w.signed(12, 9), w.bits(10, 2), w.reg(0))
	case w.is(0xbe800000, 0x0c800000): // post-indexed vector structures
		in.Clobber(base)
	case vector, w.is(0x3b000000, 0x38000000) && prefetch, w.is(0x3b000000, 0x39000000), w.is(0xff000000, 0xd8000000):
	case w.is(0x3f000000, 0x08000000): // exclusive and ordered
		if w.bit(22) {
			in.Clobber(w.reg(0), w.reg(10))
		}
		in.Clobber(w.reg(16))
	case w.is(0x3be00c00, 0x38200800): // a store with a register offset
	default:
		in.Clobber(w.reg(0))
	}
}
