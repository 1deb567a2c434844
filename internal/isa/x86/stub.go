package x86

import (
	"bytes"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
)

// stub reads the entries that bfd, gold, lld and mold write.
func stub(text isa.Text, table, addr uint64) (isa.Stub, bool) {
	// Entries take 16 bytes, but a lone jump takes 8 in the tables that have no
	// lazy binding. The section's header does not always say which.
	size := uint64(16)
	if code := text.At(table); len(code) >= 8 && code[0] == 0xff && code[1] == 0x25 && code[6] != 0x68 {
		size = 8
	}
	s := isa.Stub{Start: addr - (addr-table)%size}
	s.End = s.Start + size

	var pushed int32
	isHeader := false
	for at := s.Start; at < s.End; {
		in := decode(text, at)
		if in.Flow == isa.Invalid {
			return s, false
		}
		if at <= addr {
			s.Pushed = pushed
		}
		if len(in.Ops) > 0 && in.Ops[0].Dst == arch.RSP {
			pushed += 8
			isHeader = isHeader || bytes.HasPrefix(text.At(at), []byte{0xff, 0x35}) // push slot(%rip)
		}
		if s.Slot == 0 {
			s.Slot = in.Slot
		}
		at += uint64(in.Size)
	}
	// A header that pushes only the library was handed the index on the stack.
	if isHeader && pushed == 8 {
		s.Pushed += 8
	}
	return s, true
}
