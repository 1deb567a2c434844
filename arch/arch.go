// Package arch describes a processor and its calling convention as a value.
//
// An Arch comes from the input (a binary, a sample, a core), never from the
// host, so any machine can walk the stacks of any other. Registers go by their
// DWARF numbers throughout.
package arch

import (
	"debug/elf"
	"iter"
	"math/bits"
	"strconv"
)

// A Reg is the DWARF number of a general-purpose register.
type Reg uint8

// MaxRegs bounds the register numbers that a walk tracks.
const MaxRegs = 32

// A RegSet is a set of registers below MaxRegs.
type RegSet uint32

// SetOf returns the set that holds regs.
func SetOf(regs ...Reg) RegSet {
	var set RegSet
	for _, r := range regs {
		set |= 1 << r
	}
	return set
}

// Has reports whether r is in the set.
func (s RegSet) Has(r Reg) bool { return s>>r&1 != 0 }

// All yields the registers of the set, lowest first.
func (s RegSet) All() iter.Seq[Reg] {
	return func(yield func(Reg) bool) {
		for rest := s; rest != 0; rest &= rest - 1 {
			if !yield(Reg(bits.TrailingZeros32(uint32(rest)))) {
				return
			}
		}
	}
}

// A Family is an instruction set, whatever its byte order.
type Family uint8

// The families.
const (
	FamilyAMD64 Family = iota + 1
	FamilyARM64
	FamilyARM
	FamilyMIPS64
)

// An Arch holds what a stack walk must know about a processor.
type Arch struct {
	Name      string
	Family    Family
	WordSize  int // bytes in a pointer: 4 or 8
	BigEndian bool

	SP, FP Reg
	// PC is the number by which a DWARF expression reads the program counter.
	PC Reg
	// Link is where a call leaves its return address, if HasLink is set.
	// Otherwise a call pushes it.
	Link    Reg
	HasLink bool

	// CalleeSaved are the registers, other than SP, that a call preserves.
	CalleeSaved RegSet
	// CodeMask clears the signature of a return address.
	CodeMask uint64
	// ThumbBit is set in a return address, and in a Snapshot's pc, when the
	// code there is Thumb. It is zero on other architectures.
	ThumbBit uint64
	// MaxGuessedFrame, unless it is zero, is the largest frame that a guess may
	// step over.
	MaxGuessedFrame uint64

	RegNames []string
}

// RegName returns the assembler's name for r.
func (a *Arch) RegName(r Reg) string {
	if int(r) < len(a.RegNames) {
		return a.RegNames[r]
	}
	return "reg" + strconv.Itoa(int(r))
}

// ForELF returns the architecture of an ELF file, or nil if its stacks cannot
// be walked.
func ForELF(h *elf.FileHeader) *Arch {
	wide, big := h.Class == elf.ELFCLASS64, h.Data == elf.ELFDATA2MSB
	switch {
	case h.Machine == elf.EM_X86_64 && wide:
		return AMD64
	case h.Machine == elf.EM_AARCH64 && wide && !big:
		return ARM64
	case h.Machine == elf.EM_ARM && !wide && !big:
		return ARM
	case h.Machine == elf.EM_MIPS && wide && big:
		return MIPS64
	case h.Machine == elf.EM_MIPS && wide:
		return MIPS64LE
	}
	return nil
}
