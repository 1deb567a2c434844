package golang

import (
	"encoding/binary"

	"golang.org/x/arch/x86/x86asm"

	"github.com/unspool/unspool/arch"
)

// A tlsSlot says where, from the thread pointer, the running g is kept. That is
// the only way to it while C code has the registers.
type tlsSlot struct {
	known  bool
	offset int64
	// offsetAt, in a shared library, is where the dynamic linker puts the offset.
	offsetAt uint64
}

// find reads the slot off the start of a function that loads g.
func (s *tlsSlot) find(a *arch.Arch, code []byte, function span) {
	code = code[:min(uint64(len(code)), function.end-function.start)]
	switch {
	case s.known:
	case a.Family == arch.FamilyAMD64:
		*s = findAMD64(code, function.start)
	case a.Family == arch.FamilyARM64:
		*s = findARM64(code, function.start)
	}
}

// findAMD64 looks for a load through fs. Its address is a constant, or a register
// that the instruction before it has set.
func findAMD64(code []byte, addr uint64) (s tlsSlot) {
	for len(code) > 0 {
		in, err := x86asm.Decode(code, 64)
		if err != nil {
			break
		}
		code, addr = code[in.Len:], addr+uint64(in.Len)
		switch from := in.Args[1].(type) {
		case x86asm.Imm:
			s = tlsSlot{offset: int64(from)}
		case x86asm.Mem:
			if from.Segment == x86asm.FS {
				if s.known = true; from.Base == 0 {
					s = tlsSlot{known: true, offset: int64(int32(from.Disp))}
				}
				return s
			}
			if from.Base == x86asm.RIP {
				s = tlsSlot{offsetAt: addr + uint64(int32(from.Disp))}
			}
		}
	}
	return tlsSlot{}
}

// findARM64 follows x27, which load_g adds to the thread pointer.
func findARM64(code []byte, addr uint64) (s tlsSlot) {
	const (
		loadG      = 0xf87b681c // ldr x28, [x0, x27]
		movz, movk = 0xd280001b, 0xf280001b
		moveMask   = 0xff80001f
		adrp, ldr  = 0x9000001b, 0xf940037b
	)
	for ; len(code) >= 4; code, addr = code[4:], addr+4 {
		in := binary.LittleEndian.Uint32(code)
		moved := int64(in>>5&0xffff) << (in >> 21 & 3 * 16)
		switch {
		case in == loadG:
			s.known = true
			return s
		case in&moveMask == movz:
			s = tlsSlot{offset: moved}
		case in&moveMask == movk:
			s.offset |= moved
		case in&0x9f00001f == adrp:
			pages := int64(int32(in<<8)>>13)<<2 | int64(in>>29&3)
			s = tlsSlot{offsetAt: addr&^0xfff + uint64(pages<<12)}
		case in&0xffc003ff == ldr:
			s.offsetAt += uint64(in>>10&0xfff) * 8
		}
	}
	return tlsSlot{}
}
