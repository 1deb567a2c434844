// Package x86 recognises the x86-64 instruction sequences that matter to a
// stack walk. It takes bytes, and does not know where they come from.
package x86

import (
	"bytes"
	"encoding/binary"
)

// MaxCallSize is the length of the longest call instruction, less its prefixes.
const MaxCallSize = 7

// EndsWithCall reports whether the last bytes of code can be a call. Reading
// backwards is ambiguous, so it can accept what is none, but never the reverse.
func EndsWithCall(code []byte) bool {
	const callRelative, groupFive, callIndirect = 0xe8, 0xff, 2
	if len(code) >= 5 && code[len(code)-5] == callRelative {
		return true
	}
	for size := 2; size <= min(MaxCallSize, len(code)); size++ {
		call := code[len(code)-size:]
		if call[0] == groupFive && call[1]>>3&7 == callIndirect && 1+operandSize(call[1:]) == size {
			return true
		}
	}
	return false
}

// operandSize returns the length of a ModRM byte with its SIB and displacement.
func operandSize(operand []byte) int {
	mode, base := operand[0]>>6, operand[0]&7
	size := 1
	if mode != 3 && base == 4 {
		if size++; len(operand) > 1 {
			base = operand[1] & 7
		}
	}
	switch {
	case mode == 1:
		return size + 1
	case mode == 2, mode == 0 && base == 5:
		return size + 4
	}
	return size
}

var endbr64 = []byte{0xf3, 0x0f, 0x1e, 0xfa}

// SkipLandingPad returns code without a leading endbr64.
func SkipLandingPad(code []byte) []byte { return bytes.TrimPrefix(code, endbr64) }

// IsReturn reports whether code starts with a near return.
func IsReturn(code []byte) bool {
	return bytes.HasPrefix(code, []byte{0xc3}) || bytes.HasPrefix(code, []byte{0xf3, 0xc3})
}

// IsSigreturn reports whether code starts with the rt_sigreturn system call,
// which is where a signal handler returns to.
func IsSigreturn(code []byte) bool {
	return bytes.HasPrefix(code, []byte{0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05}) || // mov $15,%rax; syscall
		bytes.HasPrefix(code, []byte{0xb8, 15, 0, 0, 0, 0x0f, 0x05}) // mov $15,%eax; syscall
}

// JumpTarget returns where code, which is at addr, jumps to at once.
func JumpTarget(code []byte, addr uint64) (uint64, bool) {
	const jumpRelative = 0xe9
	jump := SkipLandingPad(code)
	if len(jump) < 5 || jump[0] != jumpRelative {
		return 0, false
	}
	return relative(code, jump[5:], addr), true
}

// relative resolves the 32-bit displacement that ends where rest begins. Both
// are slices of the same bytes, and code is at addr.
func relative(code, rest []byte, addr uint64) uint64 {
	end := len(code) - len(rest)
	return addr + uint64(end) + uint64(int32(binary.LittleEndian.Uint32(code[end-4:])))
}
