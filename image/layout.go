package image

import (
	"debug/elf"
	"strings"

	"github.com/unspool/unspool/internal/wire"
)

// A Layout is how a binary is loaded.
type Layout struct {
	Entry Addr
	// Headers is where the program headers are, and Dynamic where the dynamic
	// segment is, or zero.
	Headers, Dynamic Addr
	// Interpreter is the path of the dynamic linker, or "".
	Interpreter string
	Segments    []Segment
}

// A Segment is a part of the file that is mapped.
type Segment struct {
	Start, End Addr
	Offset     Offset
	Executable bool
}

// Layout returns how the binary is loaded.
func (im *Image) Layout() Layout {
	l := Layout{Entry: Addr(im.file.Entry)}
	im.guard(func() {
		// e_phoff follows the identification, three small fields and the entry.
		header := wire.At(im.file.All(), uint64(24+im.file.WordSize()), im.file.BigEndian())
		l.Headers, _ = im.AddrOf(im.origin + Offset(header.Uint(im.file.WordSize())))
		for _, p := range im.file.Progs {
			switch p.Type {
			case elf.PT_LOAD:
				l.Segments = append(l.Segments, Segment{Addr(p.Vaddr), Addr(p.Vaddr + p.Filesz), im.origin + Offset(p.Off), p.Flags&elf.PF_X != 0})
			case elf.PT_DYNAMIC:
				l.Dynamic = Addr(p.Vaddr)
			case elf.PT_INTERP:
				l.Interpreter = strings.Clone(wire.StringAt(im.file.Range(p.Off, p.Filesz), 0))
			default:
			}
		}
	})
	return l
}

// Bias returns how far the binary's addresses are moved up in a process that maps
// its code from start to end, beginning at an offset of the file.
func (im *Image) Bias(start, end uint64, offset Offset) (uint64, bool) {
	for _, s := range im.Layout().Segments {
		if s.Executable && s.Offset < offset+Offset(end-start) && offset < s.Offset+Offset(s.End-s.Start) {
			return start + uint64(s.Offset-offset) - uint64(s.Start), true
		}
	}
	return 0, false
}

// Lookup returns the address of the function with a linker's name. For Thumb
// code, its lowest bit is set.
func (im *Image) Lookup(name string) (addr Addr, ok bool) {
	im.guard(func() {
		if entry, isGo := im.goTable.get().Lookup(name); isGo {
			addr, ok = Addr(entry), true
			return
		}
		for _, table := range im.localSymbols.get() {
			if found, has := table.Lookup(name); has {
				addr, ok = Addr(found), true
				return
			}
		}
	})
	return addr, ok
}
