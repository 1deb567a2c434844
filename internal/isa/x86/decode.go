// Package x86 decodes x86-64.
package x86

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
)

// Set is x86-64 under Linux.
var Set = &isa.Set{
	Arch: arch.AMD64, Decode: decode, Stub: stub, Alignment: 1,
	// Reading backwards is ambiguous, so this can accept what is no call.
	CallBefore:    isa.CallOfSize(decodeCall, 5, 2, 6, 3, 7, 4),
	SyscallNumber: arch.RAX, Exit: 60,
	SignalFrames: map[int32]isa.SignalFrame{15: signalFrame()},
}

// signalFrame is a ucontext: three fields, and then the kernel's struct sigcontext.
func signalFrame() isa.SignalFrame {
	const first = 40
	frame := isa.SignalFrame{Regs: map[arch.Reg]int32{}, PC: first + 16*8}
	for i, reg := range []arch.Reg{
		arch.R8, arch.R9, arch.R10, arch.R11, arch.R12, arch.R13, arch.R14, arch.R15,
		arch.RDI, arch.RSI, arch.RBP, arch.RBX, arch.RDX, arch.RAX, arch.RCX, arch.RSP,
	} {
		frame.Regs[reg] = first + int32(i)*8
	}
	return frame
}

// byEncoding lists the registers as instructions number them.
var byEncoding = [16]arch.Reg{
	arch.RAX, arch.RCX, arch.RDX, arch.RBX, arch.RSP, arch.RBP, arch.RSI, arch.RDI,
	arch.R8, arch.R9, arch.R10, arch.R11, arch.R12, arch.R13, arch.R14, arch.R15,
}

// register returns the register that an argument is all or a part of, and the
// argument's size. That is zero if it is no general-purpose register.
func register(arg x86asm.Arg) (arch.Reg, int) {
	switch r, _ := arg.(x86asm.Reg); {
	case r >= x86asm.RAX && r <= x86asm.R15:
		return byEncoding[r-x86asm.RAX], 8
	case r >= x86asm.EAX && r <= x86asm.R15L:
		return byEncoding[r-x86asm.EAX], 4
	case r >= x86asm.AX && r <= x86asm.R15W:
		return byEncoding[r-x86asm.AX], 2
	case r >= x86asm.AH && r <= x86asm.R15B: // AH to BH, and then SPB on
		return byEncoding[r-x86asm.AH], 1
	case r >= x86asm.AL && r <= x86asm.BL:
		return byEncoding[r-x86asm.AL], 1
	}
	return isa.Zero, 0
}

// address returns a memory argument as a register and an offset.
func address(arg x86asm.Arg) (arch.Reg, int64, bool) {
	m, ok := arg.(x86asm.Mem)
	base, size := register(m.Base)
	return base, int64(int32(m.Disp)), ok && size == 8 && m.Index == 0 && m.Segment == 0
}

func decodeCall(text isa.Text, addr uint64) isa.Insn {
	if code := text.At(addr); len(code) == 0 || code[0] != 0xe8 && code[0] != 0xff {
		return isa.Insn{}
	}
	return decode(text, addr)
}

func decode(text isa.Text, addr uint64) isa.Insn {
	code := text.At(addr)
	if in, ok := decodeModern(code); ok {
		return in
	}
	inst, err := x86asm.Decode(code, 64)
	if err != nil || inst.Op == 0 {
		return isa.Insn{}
	}
	in := isa.Insn{Size: uint8(inst.Len), Flow: isa.Next, Padding: inst.Op == x86asm.NOP}
	if !control(&in, &inst, addr+uint64(inst.Len)) && !arithmetic(&in, &inst) {
		clobbers(&in, &inst)
	}
	return in
}

func control(in *isa.Insn, inst *x86asm.Inst, next uint64) bool {
	distance, direct := inst.Args[0].(x86asm.Rel)
	if direct {
		in.To = next + uint64(distance)
	} else if m, ok := inst.Args[0].(x86asm.Mem); ok && m.Base == x86asm.RIP && (inst.Op == x86asm.CALL || inst.Op == x86asm.JMP) {
		in.Slot = next + uint64(int32(m.Disp))
	}
	switch {
	case inst.Op == x86asm.CALL:
		in.Flow = isa.Call
	case direct:
		in.Flow, in.Conditional = isa.Jump, inst.Op != x86asm.JMP
	case inst.Op == x86asm.JMP && in.Slot != 0:
		in.Flow = isa.TailCall
	case inst.Op == x86asm.JMP:
		in.Flow = isa.Indirect
	case inst.Op == x86asm.RET:
		extra, _ := inst.Args[0].(x86asm.Imm)
		in.Flow = isa.Return
		in.Transfer(true, isa.Target, arch.RSP, 0)
		in.AddImm(arch.RSP, arch.RSP, 8+int64(extra))
	case inst.Op == x86asm.SYSCALL:
		in.Flow = isa.Syscall
		in.Clobber(arch.RCX, arch.R11)
	case inst.Op == x86asm.UD2 || inst.Op == x86asm.UD1 || inst.Op == x86asm.HLT || inst.Op == x86asm.INT:
		in.Flow = isa.Trap
	default:
		return false
	}
	return true
}

// arithmetic describes the instructions that build and take down frames.
func arithmetic(in *isa.Insn, inst *x86asm.Inst) bool {
	dst, size := register(inst.Args[0])
	src, srcSize := register(inst.Args[1])
	imm, isImm := inst.Args[1].(x86asm.Imm)
	base, offset, inMemory := address(inst.Args[0])
	switch op := inst.Op; {
	case op == x86asm.PUSH && inMemory:
		in.Transfer(true, isa.Scratch, base, offset)
		in.AddImm(arch.RSP, arch.RSP, -8)
		in.Transfer(false, isa.Scratch, arch.RSP, 0)
	case op == x86asm.POP && inMemory:
		in.Transfer(true, isa.Scratch, arch.RSP, 0)
		in.AddImm(arch.RSP, arch.RSP, 8)
		in.Transfer(false, isa.Scratch, base, offset)
	case op == x86asm.PUSH || op == x86asm.PUSHFQ:
		in.AddImm(arch.RSP, arch.RSP, -8)
		in.Transfer(false, dst, arch.RSP, 0)
	case op == x86asm.LEAVE:
		in.AddImm(arch.RSP, arch.RBP, 0)
		dst = arch.RBP
		fallthrough
	case op == x86asm.POP || op == x86asm.POPFQ:
		in.Transfer(true, dst, arch.RSP, 0)
		in.AddImm(arch.RSP, arch.RSP, 8)
	case op == x86asm.MOV && isImm && size >= 4:
		in.AddImm(dst, isa.Zero, int64(imm))
	case op == x86asm.MOV && isImm && inst.Args[0] == x86asm.AL:
		in.Insert(dst, dst, 0xff, int64(uint8(imm)))
	case op == x86asm.XOR && size >= 4 && inst.Args[0] == inst.Args[1]:
		in.AddImm(dst, isa.Zero, 0)
	case op == x86asm.MOV && size == 8 && srcSize == 8:
		in.AddImm(dst, src, 0)
	case op == x86asm.ADD && size == 8 && isImm:
		in.AddImm(dst, dst, int64(imm))
	case op == x86asm.SUB && size == 8 && isImm:
		in.AddImm(dst, dst, -int64(imm))
	case (op == x86asm.ADD || op == x86asm.SUB) && size == 8 && srcSize == 8:
		in.AddReg(dst, dst, src, 0, op == x86asm.SUB)
	default:
		return memory(in, inst)
	}
	return true
}

func memory(in *isa.Insn, inst *x86asm.Inst) bool {
	if src, size := register(inst.Args[1]); inst.Op == x86asm.MOV && size == 8 {
		base, offset, ok := address(inst.Args[0])
		if ok {
			in.Transfer(false, src, base, offset)
		}
		return ok
	}
	dst, size := register(inst.Args[0])
	base, offset, ok := address(inst.Args[1])
	switch {
	case ok && size == 8 && inst.Op == x86asm.MOV:
		in.Transfer(true, dst, base, offset)
	case ok && size == 8 && inst.Op == x86asm.LEA:
		in.AddImm(dst, base, offset)
	default:
		return false
	}
	return true
}

func clobbers(in *isa.Insn, inst *x86asm.Inst) {
	first, _ := register(inst.Args[0])
	second, _ := register(inst.Args[1])
	switch inst.Op {
	case x86asm.CMP, x86asm.TEST, x86asm.BT, x86asm.NOP:
	case x86asm.XCHG, x86asm.XADD:
		if inst.Args[0] != inst.Args[1] { // else it is padding
			in.Clobber(first, second)
		}
	case x86asm.CPUID:
		in.Clobber(arch.RAX, arch.RBX, arch.RCX, arch.RDX)
	case x86asm.ENTER:
		in.Clobber(arch.RSP, arch.RBP)
	case x86asm.MUL, x86asm.DIV, x86asm.IDIV, x86asm.CQO, x86asm.CDQ, x86asm.CDQE, x86asm.RDTSC, x86asm.XGETBV:
		in.Clobber(arch.RAX, arch.RDX)
	case x86asm.CMPXCHG, x86asm.IMUL:
		in.Clobber(first, arch.RAX, arch.RDX)
	case x86asm.STOSB, x86asm.STOSD, x86asm.STOSQ, x86asm.MOVSB, x86asm.MOVSD, x86asm.MOVSQ, x86asm.SCASB, x86asm.CMPSB:
		in.Clobber(arch.RDI, arch.RSI, arch.RCX)
	default:
		in.Clobber(first)
	}
}

var legacyPrefixes = []byte{0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3}

// decodeModern reads what x86asm does not know or gets wrong: all of VEX and
// EVEX, the three-byte opcodes, and the groups of endbr64 and incssp.
func decodeModern(code []byte) (isa.Insn, bool) {
	var padded [24]byte
	copy(padded[:], code)
	at := 0
	for at < 8 && bytes.IndexByte(legacyPrefixes, padded[at]) >= 0 {
		at++
	}
	b := padded[at:]
	var table, high, other byte // the opcode map, bit 3 of ModRM's register, and VEX's own register
	switch b[0] {
	case 0xc5:
		at, table, high, other = at+2, 1, ^b[1]>>7, ^b[1]>>3&15
	case 0xc4:
		at, table, high, other = at+3, b[1]&31, ^b[1]>>7, ^b[2]>>3&15
	case 0x62:
		at, table, high = at+4, b[1]&7, ^b[1]>>7
	default:
		if b[0]&0xf0 == 0x40 { // REX
			at, high, b = at+1, b[0]>>2&1, b[1:]
		}
		switch {
		case b[0] == 0x0f && (b[1] == 0x38 || b[1] == 0x3a):
			at, table = at+2, 2+b[1]>>1&1
		case b[0] == 0x0f && (b[1] == 0x1e || b[1] == 0xae):
			at, table = at+1, 1
		default:
			return isa.Insn{}, false
		}
	}

	opcode, size := padded[at], at+1
	if table != 1 || opcode != 0x77 { // vzeroupper and vzeroall have no operands
		size += operandSize(padded[size:])
	}
	if table == 3 || table == 1 && (opcode&^3 == 0x70 || opcode == 0xc2 || opcode >= 0xc4 && opcode <= 0xc6) {
		size++ // an immediate
	}
	if size > len(code) {
		return isa.Insn{}, true
	}
	in := isa.Insn{Size: uint8(size), Flow: isa.Next}
	switch reg := byEncoding[high<<3|padded[at+1]>>3&7]; {
	case table == 2 && opcode == 0xf3: // blsr and its kin
		in.Clobber(byEncoding[other])
	case table == 2 && opcode == 0xf6 && b[0] == 0xc4: // mulx
		in.Clobber(reg, byEncoding[other])
	case table >= 2 && opcode >= 0xf0, table == 1 && bytes.IndexByte([]byte{0x2c, 0x2d, 0x50, 0x93, 0xc5, 0xd7}, opcode) >= 0:
		in.Clobber(reg)
	}
	return in, true
}

// operandSize returns the length of a ModRM byte with its SIB and displacement.
func operandSize(operand []byte) int {
	mode, base := operand[0]>>6, operand[0]&7
	size := 1
	if mode != 3 && base == 4 {
		size, base = 2, operand[1]&7
	}
	switch {
	case mode == 1:
		return size + 1
	case mode == 2, mode == 0 && base == 5:
		return size + 4
	}
	return size
}
