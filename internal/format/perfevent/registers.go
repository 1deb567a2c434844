package perfevent

import "github.com/unspool/unspool/arch"

// A RegisterSet maps perf's register numbers on one architecture, which are in
// the kernel's asm/perf_regs.h.
type RegisterSet struct {
	Arch *arch.Arch
	// dwarf has perf's numbers as its keys. Arch.PC stands for the pc.
	dwarf map[int]arch.Reg
}

// RegistersOf returns the RegisterSet of an architecture.
func RegistersOf(a *arch.Arch) *RegisterSet {
	s := &RegisterSet{a, map[int]arch.Reg{}}
	same := func(first, last arch.Reg) {
		for reg := first; reg <= last; reg++ {
			s.dwarf[int(reg)] = reg
		}
	}
	switch a.Family {
	case arch.FamilyAMD64:
		for number, reg := range []arch.Reg{arch.RAX, arch.RBX, arch.RCX, arch.RDX, arch.RSI, arch.RDI, arch.RBP, arch.RSP, arch.RIP} {
			s.dwarf[number] = reg
		}
		for reg := arch.R8; reg <= arch.R15; reg++ {
			s.dwarf[int(reg)+8] = reg
		}
	case arch.FamilyARM64, arch.FamilyARM:
		same(0, a.PC)
	case arch.FamilyMIPS64:
		s.dwarf[0] = a.PC
		same(1, 25) // the next two are the kernel's
		same(28, 31)
	}
	return s
}

// Mask returns the sample_regs_user that asks for every register of the set.
func (s *RegisterSet) Mask() (mask uint64) {
	for number := range s.dwarf {
		mask |= 1 << number
	}
	return mask
}
