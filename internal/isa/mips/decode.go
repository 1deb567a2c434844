// Package mips decodes MIPS64 up to release 2, in either byte order. A branch
// and its delay slot are one instruction.
package mips

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/wire"
)

// A signal frame is 24 spare bytes, a siginfo and the start of a ucontext. Then
// come the registers, the floating-point ones, eight accumulators, and the pc.
const savedRegs = 24 + 128 + 40

// NewSet returns MIPS64 under Linux's n64 ABI. With gp, the value that a
// binary's code keeps in that register, calls through its GOT have a Slot.
func NewSet(a *arch.Arch, gp uint64) *isa.Set {
	d := decoder{a.BigEndian, gp}
	return &isa.Set{
		Arch: a, Decode: d.decode, CallBefore: isa.CallOfSize(d.decode, 8), Start: d.start, Stub: d.stub, Alignment: 4,
		SyscallNumber: v0, Exit: 5058,
		SignalFrames: map[int32]isa.SignalFrame{5211: {Regs: isa.Consecutive(savedRegs, 8, 32), PC: savedRegs + 72*8}},
	}
}

const (
	v0 arch.Reg = 2
	t3 arch.Reg = 15
	t9 arch.Reg = 25
	gp arch.Reg = 28
	ra arch.Reg = 31
)

type decoder struct {
	bigEndian bool
	gp        uint64
}

// A word is an instruction.
type word uint32

const invalid word = 0x7bffffff

func (w word) opcode() word   { return w >> 26 }
func (w word) function() word { return w & 63 }
func (w word) imm() int64     { return int64(int16(w)) }
func (w word) rs() arch.Reg   { return w.reg(21) }
func (w word) rt() arch.Reg   { return w.reg(16) }
func (w word) rd() arch.Reg   { return w.reg(11) }

func (w word) reg(low uint) arch.Reg {
	if number := arch.Reg(w >> low & 31); number != 0 {
		return number
	}
	return isa.Zero
}

func (d decoder) wordAt(text isa.Text, addr uint64) word {
	r := wire.At(text.At(addr), 0, d.bigEndian)
	if w := r.U32(); !r.Failed() && addr%4 == 0 {
		return word(w)
	}
	return invalid
}

// start steps back from a delay slot to its branch.
func (d decoder) start(text isa.Text, addr uint64) uint64 {
	if branch(new(isa.Insn), d.wordAt(text, addr-4), addr-4) {
		return addr - 4
	}
	return addr
}

func (d decoder) decode(text isa.Text, addr uint64) isa.Insn {
	w := d.wordAt(text, addr)
	in := isa.Insn{Size: 4, Flow: isa.Next, Padding: w == 0}
	if !branch(&in, w, addr) {
		plain(&in, w)
		return in
	}
	flow := in.Flow
	if plain(&in, d.wordAt(text, addr+4)); in.Flow != isa.Invalid {
		in.Size, in.Flow = 8, flow
	}
	if w.opcode() == 0 && w.rs() == t9 {
		in.Slot = d.slotBefore(text, addr)
	}
	return in
}

// slotBefore finds the "ld t9, offset(gp)" that prepares a call, if no other
// path can lead in between.
func (d decoder) slotBefore(text isa.Text, call uint64) uint64 {
	const reach, ld = 64, 55
	for at := call - 4; call-at <= reach && d.gp != 0; at -= 4 {
		w := d.wordAt(text, at)
		var in isa.Insn
		if branch(&in, w, at) {
			break
		}
		if plain(&in, w); len(in.Ops) > 0 && in.Ops[0].Kind != isa.Store && in.Ops[0].Dst == t9 {
			if w.opcode() == ld && w.rs() == gp {
				return d.gp + uint64(w.imm())
			}
			break
		}
	}
	return 0
}

// branch describes an instruction that has a delay slot.
func branch(in *isa.Insn, w word, addr uint64) bool {
	const jr, jalr, likely = 8, 9, 2 // a likely branch runs its slot only if taken
	near := addr + 4 + uint64(w.imm()<<2)
	switch op, kind := w.opcode(), w>>16&31; {
	case op == 0 && w.function() == jalr && w.rd() != isa.Zero:
		in.Flow = isa.Call
	case op == 0 && (w.function() == jr || w.function() == jalr):
		switch in.Flow = isa.Indirect; w.rs() {
		case ra:
			in.Flow = isa.Return
			in.AddImm(isa.Target, ra, 0)
		case t9:
			in.Flow = isa.TailCall // the ABI passes a function its own address there
		}
	case op == 1 && kind&^3 == 16 && (near == addr+8 || w.rs() == isa.Zero && kind&1 == 0): // only to read the pc
		in.Flow = isa.Next
		in.Clobber(ra)
	case op == 1 && kind&^3 == 16:
		in.Flow, in.To, in.Conditional = isa.Call, near, w.rs() != isa.Zero
	case op == 2 || op == 3:
		in.Flow, in.To = [...]isa.Flow{isa.Jump, isa.Call}[op-2], (addr+4)&^0x0fffffff|uint64(w&0x03ffffff)<<2
	case op == 1 && kind < 4, op&^3 == 4, op&^3 == 20, op == 17 && w>>21&31 == 8:
		always := op == 4 && w.rs() == w.rt() || op == 1 && kind == 1 && w.rs() == isa.Zero
		in.Flow, in.To, in.Conditional = isa.Jump, near, !always
		if op&^3 == 20 || (op == 1 || op == 17) && kind&2 != 0 {
			in.Predicate = likely
		}
	default:
		return false
	}
	return true
}

func plain(in *isa.Insn, w word) {
	switch op := w.opcode(); op {
	case 0:
		special(in, w)
	case 8, 9, 24, 25: // addi, addiu, daddi and daddiu
		in.AddImm(w.rt(), w.rs(), w.imm())
	case 13: // ori
		in.Insert(w.rt(), w.rs(), 0, int64(uint16(w)))
	case 15: // lui
		in.AddImm(w.rt(), isa.Zero, w.imm()<<16)
	case 55, 63: // ld and sd
		in.Transfer(op == 55, w.rt(), w.rs(), w.imm())
	case 10, 11, 12, 14, 26, 27, 32, 33, 34, 35, 36, 37, 38, 39, 48, 52, 56, 60: // other arithmetic and loads
		in.Clobber(w.rt())
	case 17: // floating point
		if w>>21&31 < 4 {
			in.Clobber(w.rt())
		}
	case 28:
		in.Clobber(w.rd())
	case 31:
		if w.function() == 32 || w.function() == 36 { // byte swaps and extensions
			in.Clobber(w.rd())
		} else {
			in.Clobber(w.rt())
		}
	case 16, 29, 30, 59:
		in.Flow = isa.Invalid
	}
}

func special(in *isa.Insn, w word) {
	switch function := w.function(); {
	case function == 12:
		in.Flow = isa.Syscall
		in.Clobber(1, 3, 7, 12, 13, 14, 15, 24, 25)
	case function == 13, function == 52 && w.rs() == w.rt(): // break, and a teq that always traps
		in.Flow = isa.Trap
	case function >= 48 && function <= 54, function == 15: // traps have a code where others have rd
	case function == 45, function == 47, function == 44, function == 46, function == 37 && (w.rs() == isa.Zero || w.rt() == isa.Zero):
		in.AddReg(w.rd(), w.rs(), w.rt(), 0, function >= 46) // daddu, dsubu, dadd, dsub and move
	case function == 56: // dsll
		in.AddReg(w.rd(), isa.Zero, w.rt(), int64(w>>6&31), false)
	default:
		in.Clobber(w.rd())
	}
}

// stub reads a lazy-binding stub: ld t9; move t3, ra; [lui t8;] jalr t9; and the
// index of the symbol into t8.
func (d decoder) stub(text isa.Text, table, addr uint64) (isa.Stub, bool) {
	const callT9 = 0x0320f809
	size := uint64(16)
	if d.wordAt(text, table+8) != callT9 {
		size = 20
	}
	s := isa.Stub{Start: addr - (addr-table)%size, Link: ra}
	s.End = s.Start + size
	if s.Symbol = uint32(uint16(d.wordAt(text, s.End-4))); size == 20 {
		s.Symbol |= uint32(d.wordAt(text, s.Start+8)) << 16
	}
	if addr >= s.Start+8 {
		s.Link = t3
	}
	return s, d.wordAt(text, s.End-8) == callT9
}
