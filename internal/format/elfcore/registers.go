package elfcore

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

const skipped arch.Reg = 255

// AMD64Order is that of the kernel's struct user_regs_struct.
var AMD64Order = []arch.Reg{
	arch.R15, arch.R14, arch.R13, arch.R12, arch.RBP, arch.RBX, arch.R11, arch.R10, arch.R9, arch.R8,
	arch.RAX, arch.RCX, arch.RDX, arch.RSI, arch.RDI, skipped, arch.RIP, skipped, skipped, arch.RSP,
}

// Registers reads a general-purpose register set, as a core's NT_PRSTATUS and
// ptrace both give it. It reports whether data was long enough.
func Registers(a *arch.Arch, data []byte, s *unwind.Snapshot) bool {
	r := wire.At(data, 0, a.BigEndian)
	s.Regs.Known = 0
	inOrder := func(count arch.Reg) {
		for reg := range count {
			s.Regs.Set(reg, r.Uint(a.WordSize))
		}
	}
	switch a.Family {
	case arch.FamilyAMD64:
		for _, reg := range AMD64Order {
			if value := r.U64(); reg == arch.RIP {
				s.PC = value
			} else if reg != skipped {
				s.Regs.Set(reg, value)
			}
		}
		r.Skip(8) // ss
		s.ThreadPointer = r.U64()
	case arch.FamilyARM64:
		inOrder(32)
		s.PC = r.U64()
	case arch.FamilyARM:
		const thumbFlag = 5 // of the status register, which follows the pc
		inOrder(15)
		s.PC = uint64(r.U32() | r.U32()>>thumbFlag&1)
	case arch.FamilyMIPS64:
		inOrder(32)
		r.Skip(16) // lo and hi
		s.PC = r.U64()
	}
	return !r.Failed()
}

// Types in an auxiliary vector.
const (
	AuxHeaders     = 3
	AuxInterpreter = 7
	AuxEntry       = 9
	AuxExecName    = 31
	AuxVDSO        = 33
)

// Auxv reads an auxiliary vector.
func Auxv(a *arch.Arch, data []byte) map[uint64]uint64 {
	entries := map[uint64]uint64{}
	for r := wire.At(data, 0, a.BigEndian); r.Len() > 0; {
		kind, value := r.Uint(a.WordSize), r.Uint(a.WordSize)
		if kind == 0 {
			break
		}
		entries[kind] = value
	}
	return entries
}
