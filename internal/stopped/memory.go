package stopped

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// Word returns the word at addr, or zero.
func Word(a *arch.Arch, memory unwind.Memory, addr uint64) uint64 {
	r := wire.At(memoryText{memory}.At(addr), 0, a.BigEndian)
	return r.Uint(a.WordSize)
}

// Text returns the NUL-terminated string at addr, or "".
func Text(memory unwind.Memory, addr uint64) string {
	const longest = 4096
	var text []byte
	for len(text) < longest {
		next := memoryText{memory}.At(addr + uint64(len(text)))
		if len(next) == 0 {
			break
		}
		if next[0] == 0 {
			return string(text)
		}
		text = append(text, next[0])
	}
	return ""
}
