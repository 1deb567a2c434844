// Package elfcore reads a core dump in place, as the kernel, gdb or qemu-user
// writes one. It does not open the binaries that the core names.
package elfcore

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// A Core is the state of a process. It is an unwind.Memory.
type Core struct {
	Arch *arch.Arch
	// Name is the process's own, and Command the start of its command line.
	Name, Command string
	PID, UID      int
	// Threads has the one that caused the dump first.
	Threads  []Thread
	Segments []Segment // in order of address
	// Files is empty in a core from qemu-user.
	Files []File
	Auxv  map[uint64]uint64
	// Missing counts the bytes that the file is too short to hold.
	Missing uint64
}

// A Thread is one thread of a Core.
type Thread struct {
	TID, Signal int
	unwind.Snapshot
}

// A Segment is a mapping. Data is as much of it as the core has.
type Segment struct {
	Start, End uint64
	Executable bool
	Data       []byte
}

// A File is a mapping of a file.
type File struct {
	Start, End, Offset uint64
	Path               string
}

// Parse reads a core. Its segments point into data.
func Parse(data []byte) (*Core, error) {
	if len(data) < 64 || !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
		return nil, errors.New("not a core dump")
	}
	// debug/elf is of no use: it refuses a core that is cut short.
	h := elf.FileHeader{Class: elf.Class(data[elf.EI_CLASS]), Data: elf.Data(data[elf.EI_DATA])}
	r := wire.At(data, elf.EI_NIDENT, h.Data == elf.ELFDATA2MSB)
	h.Type, h.Machine = elf.Type(r.U16()), elf.Machine(r.U16())
	if h.Type != elf.ET_CORE {
		return nil, errors.New("not a core dump, but a program or library; name it with --exe")
	}
	c := &Core{Arch: arch.ForELF(&h)}
	if c.Arch == nil {
		return nil, fmt.Errorf("its architecture (%v, %v) is not supported; x86-64, arm64, little-endian arm and mips64 are", h.Machine, h.Class)
	}
	c.readSegments(data, r)
	if len(c.Threads) == 0 {
		return nil, errors.New("it holds no threads; the file may be cut short")
	}
	slices.SortFunc(c.Segments, func(a, b Segment) int { return cmp.Compare(a.Start, b.Start) })
	return c, nil
}

// readSegments goes on from the file header's e_version.
func (c *Core) readSegments(data []byte, r wire.Reader) {
	word := c.Arch.WordSize
	r.Skip(4 + uint64(word))
	table, sections := r.Uint(word), r.Uint(word)
	r.Skip(6)
	entrySize, count := uint64(r.U16()), uint64(r.U16())
	if count == 0xffff { // the true count is in the first section's sh_info
		info := wire.At(data, sections+12+4*uint64(word), r.BigEndian)
		count = uint64(info.U32())
	}
	for i := range min(count, uint64(len(data))/max(entrySize, 32)) {
		r := wire.At(data, table+i*entrySize, r.BigEndian)
		kind, flags := elf.ProgType(r.U32()), uint32(0)
		if word == 8 {
			flags = r.U32()
		}
		offset, start, _, stored, size := r.Uint(word), r.Uint(word), r.Uint(word), r.Uint(word), r.Uint(word)
		if word == 4 {
			flags = r.U32()
		}
		contents := data[min(offset, uint64(len(data))):]
		contents = contents[:min(stored, uint64(len(contents)))]
		c.Missing += stored - uint64(len(contents))
		if kind == elf.PT_NOTE {
			c.readNotes(contents)
		} else if kind == elf.PT_LOAD && !r.Failed() {
			c.Segments = append(c.Segments, Segment{start, start + size, elf.ProgFlag(flags)&elf.PF_X != 0, contents})
		}
	}
}

// The types of note, from linux/elf.h.
const (
	noteStatus  = 1
	noteProcess = 3
	noteAuxv    = 6
	notePACMask = 0x406
	noteFiles   = 0x46494c45
)

func (c *Core) readNotes(notes []byte) {
	a := c.Arch
	// Where the tid and the registers are in a status, and the name in a process.
	tidAt, regsAt, nameAt := uint64(32), uint64(112), uint64(40)
	if a.WordSize == 4 {
		tidAt, regsAt, nameAt = 24, 72, 28
	}
	for r := wire.At(notes, 0, a.BigEndian); r.Len() > 0; {
		nameSize, size, kind := uint64(r.U32()), uint64(r.U32()), r.U32()
		owner := wire.StringAt(r.Bytes((nameSize+3)&^3), 0)
		content := r.Bytes(size)
		r.Skip(-size % 4)
		at := func(offset uint64) *wire.Reader { return new(wire.At(content, offset, a.BigEndian)) }
		switch {
		case owner != "CORE" && owner != "LINUX":
		case kind == noteStatus:
			t := Thread{TID: int(at(tidAt).U32()), Signal: int(at(12).U16())}
			if t.Memory = c; Registers(a, content[min(regsAt, uint64(len(content))):], &t.Snapshot) {
				c.Threads = append(c.Threads, t)
			}
		case kind == noteProcess:
			// The uid follows a word of flags, and the pid is the first of four before the name.
			c.UID, c.PID = int(at(2*uint64(a.WordSize)).Uint(a.WordSize/2)), int(at(nameAt-16).U32())
			c.Name, _, _ = strings.Cut(string(at(nameAt).Bytes(16)), "\x00")
			c.Command, _, _ = strings.Cut(string(at(nameAt+16).Bytes(80)), "\x00")
		case kind == noteAuxv:
			c.Auxv = Auxv(a, content)
		case kind == noteFiles:
			c.readFiles(at(0))
		case kind == notePACMask && a.Family == arch.FamilyARM64:
			c.Arch = new(*a)
			c.Arch.CodeMask &^= at(8).U64() // the mask for data comes first
		}
	}
}

func (c *Core) readFiles(r *wire.Reader) {
	word := c.Arch.WordSize
	count, pageSize := r.Uint(word), r.Uint(word)
	c.Files = make([]File, min(count, uint64(r.Len()/(3*word))))
	for i := range c.Files {
		c.Files[i] = File{Start: r.Uint(word), End: r.Uint(word), Offset: r.Uint(word) * pageSize}
	}
	for i := range c.Files {
		c.Files[i].Path = strings.Clone(strings.TrimSuffix(r.CString(), " (deleted)"))
	}
}

// Segment returns the segment that holds addr, or nil.
func (c *Core) Segment(addr uint64) *Segment {
	i := sort.Search(len(c.Segments), func(i int) bool { return c.Segments[i].Start > addr }) - 1
	if i < 0 || addr >= c.Segments[i].End {
		return nil
	}
	return &c.Segments[i]
}

// Window implements unwind.Memory.
func (c *Core) Window(addr uint64) (unwind.Window, unwind.Stop) {
	s := c.Segment(addr)
	switch {
	case s == nil:
		return unwind.Window{}, unwind.NotMapped
	case addr-s.Start >= uint64(len(s.Data)):
		return unwind.Window{}, unwind.NotCaptured
	}
	return unwind.Window{Addr: s.Start, Bytes: s.Data}, unwind.Unstopped
}
