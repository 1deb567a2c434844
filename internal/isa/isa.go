// Package isa is what all instruction decoders have in common: an instruction
// reduced to its effects on registers, on memory and on the flow of control.
//
// Every address that it takes or gives has its lowest bit set for Thumb code.
package isa

import "github.com/unspool/unspool/arch"

// Text is code, and the constants beside it.
type Text interface {
	// At returns the bytes from addr on, or nil.
	At(addr uint64) []byte
}

// Bytes is a Text of one piece.
type Bytes struct {
	Addr uint64
	Data []byte
}

// At implements Text.
func (b Bytes) At(addr uint64) []byte { return b.Data[min(addr-b.Addr, uint64(len(b.Data))):] }

// A Set decodes one architecture.
type Set struct {
	Arch *arch.Arch
	// Decode reads one instruction, with its delay slot if it has one.
	Decode func(text Text, addr uint64) Insn
	// CallBefore reads the call that would return to addr.
	CallBefore func(text Text, addr uint64) (Site, bool)
	// Start, unless it is nil, returns where Decode must begin to include addr.
	Start func(text Text, addr uint64) uint64
	// IsData, unless it is nil, reports whether a literal pool seems to start at
	// addr. Other data can make it seem so.
	IsData func(text Text, addr uint64) bool
	// Stub, unless it is nil, reads the entry of a procedure linkage table that
	// holds addr. The table starts at table.
	Stub func(text Text, table, addr uint64) (Stub, bool)
	// Alignment is that of the smallest instruction.
	Alignment uint64

	// SyscallNumber is the register that selects a system call, and Exit is
	// the call that ends a thread.
	SyscallNumber arch.Reg
	Exit          int32
	// SignalFrames are by the number of the system call that returns from one.
	SignalFrames map[int32]SignalFrame
}

// A SignalFrame says where the kernel saved the interrupted state, as offsets
// from sp at the moment that the handler has returned.
type SignalFrame struct {
	Regs map[arch.Reg]int32
	PC   int32
	// Status is the offset of arm's status register, which tells Thumb code.
	Status int32
}

// Consecutive returns the offsets of count registers that are stored in order.
func Consecutive(first, wordSize int32, count arch.Reg) map[arch.Reg]int32 {
	offsets := map[arch.Reg]int32{}
	for reg := range count {
		offsets[reg] = first + int32(reg)*wordSize
	}
	return offsets
}

// Registers that exist only in Ops.
const (
	// Target holds where a Return goes.
	Target arch.Reg = arch.MaxRegs + iota
	// Scratch holds an address while the register that it came from changes.
	Scratch
	// Zero is always zero, and writing to it does nothing.
	Zero
	// RegCount is the number of all registers.
	RegCount
)

// An Insn is one instruction. Its Ops happen first, and then its Flow.
type Insn struct {
	Size uint8
	Flow Flow
	// Padding is set for a nop.
	Padding bool
	// Conditional is set if the Flow may not happen.
	Conditional bool
	// Predicate, unless it is zero, is a condition without which the Ops do not
	// happen either. Conditions that differ in the lowest bit are opposites.
	Predicate uint8
	// To is the target of a Jump, or of a Call if it is known, and else zero.
	To uint64
	// Slot is the address that an indirect Call or jump reads its target from,
	// if that is known.
	Slot uint64
	// Cases are the targets of an Indirect jump through a table in the code.
	Cases []uint64
	Ops   []Op
}

// A Flow is where control goes after an instruction.
type Flow uint8

// The kinds of Flow.
const (
	Invalid  Flow = iota // the bytes are no instruction
	Next                 // to the following instruction
	Jump                 // to Insn.To
	Call                 // to a function, and perhaps back
	Return               // to the register Target
	Indirect             // to a computed address: a case, or a tail call
	TailCall             // to a computed address that is known to be a function
	Syscall              // to the kernel, and back
	Trap                 // nowhere
)

// An Op is one effect of an instruction. Only whole registers and words are
// described. Whatever else writes a register is a Clobber of it.
type Op struct {
	Kind      OpKind
	Dst, A, B arch.Reg
	Imm       int64
	Mask      int64
}

// An OpKind selects the equation of an Op.
type OpKind uint8

// The kinds of Op.
const (
	Clobber OpKind = iota // Dst = unknown
	AddImm                // Dst = A + Imm
	AddReg                // Dst = A + B<<Imm
	SubReg                // Dst = A - B<<Imm
	Insert                // Dst = A &^ Mask | Imm
	Load                  // Dst = *(A + Imm)
	Store                 // *(A + Imm) = B
)

// Clobber adds an Op for each register that gets an unknown value.
func (in *Insn) Clobber(regs ...arch.Reg) {
	for _, reg := range regs {
		in.Ops = append(in.Ops, Op{Kind: Clobber, Dst: reg})
	}
}

// AddImm adds an Op. With Zero as a it sets a constant, and with no imm it copies.
func (in *Insn) AddImm(dst, a arch.Reg, imm int64) {
	in.Ops = append(in.Ops, Op{Kind: AddImm, Dst: dst, A: a, Imm: imm})
}

// AddReg adds an AddReg, or a SubReg.
func (in *Insn) AddReg(dst, a, b arch.Reg, shift int64, subtract bool) {
	op := Op{Kind: AddReg, Dst: dst, A: a, B: b, Imm: shift}
	if subtract {
		op.Kind = SubReg
	}
	in.Ops = append(in.Ops, op)
}

// Insert adds an Op.
func (in *Insn) Insert(dst, a arch.Reg, mask, imm int64) {
	in.Ops = append(in.Ops, Op{Kind: Insert, Dst: dst, A: a, Mask: mask, Imm: imm})
}

// Transfer adds a Load or a Store of reg.
func (in *Insn) Transfer(load bool, reg, base arch.Reg, offset int64) {
	if load {
		in.Ops = append(in.Ops, Op{Kind: Load, Dst: reg, A: base, Imm: offset})
	} else {
		in.Ops = append(in.Ops, Op{Kind: Store, B: reg, A: base, Imm: offset})
	}
}

// Bits returns count bits of word, from the bit low up.
func Bits(word uint32, low, count uint) uint32 { return word >> low & (1<<count - 1) }

// Signed is Bits with the highest of them as a sign.
func Signed(word uint32, low, count uint) int64 {
	return int64(int32(word<<(32-low-count)) >> (32 - count))
}

// A Site is a call or a jump, with the instructions that prepare it.
type Site struct {
	// Start is the address of the call or jump instruction itself.
	Start uint64
	// Target is where it goes.
	Target Operand
	// Loads are the registers that the instructions just before it set, which
	// is how a runtime passes an inline cache or an argument descriptor.
	Loads map[arch.Reg]Operand
}

// An Operand is Base + Offset, or with InMemory the word at that address. Base
// is Zero for a constant, and for a GOT slot.
type Operand struct {
	Known    bool
	InMemory bool
	Base     arch.Reg
	Offset   int64
	// Odd is set if the lowest bit is set after loading, as a pool of tagged
	// values cannot hold an odd number.
	Odd bool
}

// SiteOf returns the Site of a decoded instruction at addr.
func SiteOf(in *Insn, addr uint64) Site {
	site := Site{Start: addr}
	if in.To != 0 {
		site.Target = Operand{Known: true, Base: Zero, Offset: int64(in.To)}
	} else if in.Slot != 0 {
		site.Target = Operand{Known: true, InMemory: true, Base: Zero, Offset: int64(in.Slot)}
	}
	return site
}

// CallOfSize is CallBefore for a Set whose calls have one of a few sizes.
func CallOfSize(decode func(Text, uint64) Insn, sizes ...uint64) func(Text, uint64) (Site, bool) {
	return func(text Text, addr uint64) (Site, bool) {
		for _, size := range sizes {
			if in := decode(text, addr-size); in.Flow == Call && uint64(in.Size) == size {
				return SiteOf(&in, addr-size), true
			}
		}
		return Site{}, false
	}
}

// A Stub is one entry of a procedure linkage table, as seen from an address in it.
type Stub struct {
	Start, End uint64
	// Slot is the GOT slot that it jumps through, or zero. On MIPS, Symbol is
	// the index of its dynamic symbol instead.
	Slot   uint64
	Symbol uint32
	// Pushed counts the bytes that have been pushed since the call.
	Pushed int32
	// Link is the register that holds the return address, where there is one.
	// If that has been pushed, LinkBelow says how far below the CFA it is.
	Link      arch.Reg
	LinkBelow int32
}
