package arm64

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
)

func callBefore(text isa.Text, addr uint64) (isa.Site, bool) {
	site, flow := SiteBefore(text, addr)
	return site, flow == isa.Call
}

// SiteBefore reads backwards from the end of a call or a jump, through the
// loads that prepare it. The Flow is that of the last instruction.
func SiteBefore(text isa.Text, end uint64) (isa.Site, isa.Flow) {
	const maxLoads = 8
	last := decode(text, end-4)
	site := isa.SiteOf(&last, end-4)
	site.Loads = map[arch.Reg]isa.Operand{}
	r := backwards{text, end - 4}
	for range maxLoads {
		reg, operand := r.load()
		if !operand.Known {
			break
		}
		if _, overwritten := site.Loads[reg]; !overwritten {
			site.Loads[reg] = operand
		}
	}
	if !site.Target.Known && last.Flow != isa.Next {
		site.Target = site.Loads[wordAt(text, end-4).reg(5)]
	}
	return site, last.Flow
}

// slotBefore returns the GOT slot that the call at addr goes through, or zero.
// A compiler may schedule other instructions between its adrp, ldr and blr.
func slotBefore(text isa.Text, call uint64) uint64 {
	const reach = 32
	reg, offset := wordAt(text, call).reg(5), int64(-1)
	for at := call - 4; call-at <= reach; at -= 4 {
		switch w := wordAt(text, at); {
		case w.is(0x1c000000, 0x14000000): // a branch
			return 0
		case w.reg(0) != reg:
		case offset < 0 && w.is(0xffc00000, 0xf9400000):
			reg, offset = w.regOrSP(5), w.bits(10, 12)*8
		case offset >= 0 && w.is(0x9f000000, 0x90000000):
			return uint64(pcRelative(w, at) + offset)
		default:
			return 0
		}
	}
	return 0
}

// backwards reads the instructions that end at addr.
type backwards struct {
	text isa.Text
	addr uint64
}

// take steps back over an instruction if it matches, and writes dst.
func (r *backwards) take(mask, value word, dst arch.Reg) (word, bool) {
	w := wordAt(r.text, r.addr-4)
	if !w.is(mask, value) || w.regOrSP(0) != dst {
		return 0, false
	}
	r.addr -= 4
	return w, true
}

// load reads one sequence that sets a register.
func (r *backwards) load() (arch.Reg, isa.Operand) {
	dst := wordAt(r.text, r.addr-4).regOrSP(0)
	_, odd := r.take(0xffffffe0, 0xb2400000|word(dst)<<5, dst) // orr dst, dst, #1
	operand := isa.Operand{Known: true, InMemory: true, Odd: odd}
	if w, ok := r.take(0xffc00000, 0xf9400000, dst); ok { // ldr dst, [base, #offset]
		operand.Base, operand.Offset = w.regOrSP(5), w.bits(10, 12)*8
		if add, ok := r.take(0xff800000, 0x91000000, operand.Base); ok {
			operand.Base, operand.Offset = add.regOrSP(5), operand.Offset+add.bits(10, 12)<<(12*add.bits(22, 1))
		}
		if page, ok := r.take(0x9f000000, 0x90000000, operand.Base); ok { // adrp, for a GOT slot
			operand.Base, operand.Offset = isa.Zero, operand.Offset+pcRelative(page, r.addr)
		}
	} else if w, ok := r.take(0xffe00c00, 0xf8400000, dst); ok { // ldur, for a field of a tagged object
		operand.Base, operand.Offset = w.regOrSP(5), w.signed(12, 9)
	} else if w, ok := r.take(0xffe0fc00, 0xf8606800, dst); ok { // ldr dst, [base, index]
		operand.Base = w.regOrSP(5)
		operand.Offset, operand.Known = r.constant(w.regOrSP(16))
	} else {
		operand.InMemory, operand.Base = false, isa.Zero
		operand.Offset, operand.Known = r.constant(dst)
	}
	return dst, operand
}

// constant reads a movz and up to three movk.
func (r *backwards) constant(dst arch.Reg) (value int64, ok bool) {
	var set int64 // the bits that a later instruction decides
	for range 4 {
		w, found := r.take(0x5f800000, 0x52800000, dst)
		if !found {
			break
		}
		shift := 16 * w.bits(21, 2)
		value, set = value|w.bits(5, 16)<<shift&^set, set|0xffff<<shift
		if !w.bit(29) {
			return value, true
		}
	}
	return 0, false
}

// stub reads an entry: [bti;] adrp x16; ldr x17; add x16; [autia1716;] br x17.
// The table's header first pushes x16 and x30.
func stub(text isa.Text, table, addr uint64) (isa.Stub, bool) {
	const longest, pushPair = 32, 0xa9bf7bf0
	isJump := func(at uint64) bool { return wordAt(text, at).is(0xfffffc1f, 0xd61f0000) }
	s := isa.Stub{Start: addr, End: addr + 4, Link: link}
	for s.Start > table && addr-s.Start < longest && !isJump(s.Start-4) {
		s.Start -= 4
	}
	for s.Start < addr && wordAt(text, s.Start) == nop {
		s.Start += 4
	}
	for s.End-addr < longest && !isJump(s.End-4) {
		s.End += 4
	}
	for at := s.Start; at < s.End; at += 4 {
		if wordAt(text, at) == pushPair && at < addr {
			s.Pushed, s.LinkBelow = 16, 8
		}
		if r := (backwards{text, at + 4}); wordAt(text, at).is(0xffc00000, 0xf9400000) {
			if _, slot := r.load(); slot.Base == isa.Zero {
				s.Slot = uint64(slot.Offset)
			}
		}
	}
	return s, isJump(s.End - 4)
}
