// Package elffile reads an ELF file in place: its segments, sections, notes,
// symbols and relocations. It does not know what the sections mean.
//
// Slices and strings that it returns point into the mapped file. Use them
// inside mapped.Guard, and not after Close.
package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/unspool/unspool/internal/mapped"
	"github.com/unspool/unspool/internal/wire"
)

// ErrNotELF says that a file does not start as an ELF file does.
var ErrNotELF = errors.New("not an ELF file")

// A File is an open ELF file. Its methods are safe for concurrent use.
type File struct {
	elf.FileHeader
	Progs    []*elf.Prog
	Sections []*elf.Section
	// Path is the name that the file was opened by.
	Path string
	// Info is nil for a file that was not read from disk.
	Info fs.FileInfo
	// LoadedAt is what the dynamic linker added to the addresses in the dynamic
	// segment, if the file was copied out of a process.
	LoadedAt uint64

	data    []byte
	disk    *os.File
	buildID string
	whole   *File // of a Part

	mu      sync.Mutex
	buffers [][]byte // to free on Close
}

// Open maps disk and takes it over, also when it fails.
func Open(disk *os.File) (_ *File, err error) {
	f := &File{Path: disk.Name(), disk: disk}
	defer func() {
		if err != nil {
			f.Close()
			err = fmt.Errorf("%s: %w", disk.Name(), err)
		}
	}()
	if f.Info, err = disk.Stat(); err != nil {
		return nil, err
	}
	if f.Info.Size() == 0 {
		return nil, ErrNotELF
	}
	if f.data, err = mapped.File(disk, int(f.Info.Size())); err != nil {
		return nil, err
	}
	f.buffers = append(f.buffers, f.data)
	if fault := mapped.Guard(func() { err = f.parse() }); fault != nil {
		return nil, fault
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

// New reads an ELF file that is in memory.
func New(path string, data []byte) (*File, error) {
	f := &File{Path: path, data: data}
	if err := f.parse(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// Part reads an ELF file that starts at an offset of f. It must not outlive f.
func (f *File) Part(offset uint64) (*File, error) {
	part := &File{Path: f.Path, Info: f.Info, data: f.Range(offset, uint64(len(f.data))), whole: f}
	err := ErrNotELF
	if offset != 0 {
		err = part.parse()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: what is appended to it has no names: %w", f.Path, err)
	}
	return part, nil
}

func (f *File) parse() error {
	if !bytes.HasPrefix(f.data, []byte(elf.ELFMAG)) {
		return ErrNotELF
	}
	parsed, err := elf.NewFile(bytes.NewReader(f.data))
	if err != nil {
		// A program runs without its section headers, so it must be walked without.
		if parsed, err = elf.NewFile(withoutSections(f.data)); err != nil {
			return fmt.Errorf("damaged ELF headers: %w", err)
		}
	}
	f.FileHeader, f.Progs, f.Sections = parsed.FileHeader, parsed.Progs, parsed.Sections
	f.buildID = f.findBuildID()
	return nil
}

// withoutSections reads as the file would after DropSections.
type withoutSections []byte

func (data withoutSections) ReadAt(p []byte, at int64) (int, error) {
	n, err := bytes.NewReader(data).ReadAt(p, at)
	if at == 0 {
		DropSections(p[:n])
	}
	return n, err
}

// DropSections edits the header at the start of data to say that the file has
// no section headers.
func DropSections(data []byte) {
	switch {
	case len(data) >= 52 && elf.Class(data[elf.EI_CLASS]) == elf.ELFCLASS32:
		clear(data[32:36]) // e_shoff
		clear(data[48:52]) // e_shnum and e_shstrndx
	case len(data) >= 64:
		clear(data[40:48])
		clear(data[60:64])
	}
}

// Close releases the file and every section that was decompressed.
func (f *File) Close() {
	for _, buffer := range f.buffers {
		_ = mapped.Free(buffer)
	}
	f.buffers, f.data = nil, nil
	if f.disk != nil {
		_ = f.disk.Close()
	}
}

// Changed reports whether the file has been written to since it was opened,
// which makes everything read from it doubtful.
func (f *File) Changed() bool {
	if f.disk == nil {
		return f.whole != nil && f.whole.Changed()
	}
	now, err := f.disk.Stat()
	return err != nil || now.Size() != f.Info.Size() || !now.ModTime().Equal(f.Info.ModTime())
}

// BigEndian reports the file's byte order.
func (f *File) BigEndian() bool { return f.ByteOrder == binary.BigEndian }

// WordSize returns the size of an address in the file.
func (f *File) WordSize() int {
	if f.Class == elf.ELFCLASS32 {
		return 4
	}
	return 8
}

// Reader returns a reader of data in the file's byte order.
func (f *File) Reader(data []byte) wire.Reader { return wire.At(data, 0, f.BigEndian()) }

// All returns the whole file.
func (f *File) All() []byte { return f.data }

// Range returns size bytes at a file offset, or as many as the file has.
func (f *File) Range(offset, size uint64) []byte {
	if offset >= uint64(len(f.data)) {
		return nil
	}
	rest := f.data[offset:]
	return rest[:min(size, uint64(len(rest)))]
}

// Segment returns the first program header of a type, or nil.
func (f *File) Segment(kind elf.ProgType) *elf.Prog {
	for _, p := range f.Progs {
		if p.Type == kind {
			return p
		}
	}
	return nil
}

// AddrOf returns the link-time address of the byte at a file offset. Going
// through the segment that holds the byte is right for every linker's layout,
// also where two segments share a page.
func (f *File) AddrOf(offset uint64) (uint64, bool) {
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && offset-p.Off < p.Filesz {
			return p.Vaddr + offset - p.Off, true
		}
	}
	return 0, false
}

// locate returns the file offset of a link-time address, and how many bytes of
// its segment follow.
func (f *File) locate(addr uint64) (offset, size uint64) {
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && addr-p.Vaddr < p.Filesz {
			return p.Off + addr - p.Vaddr, p.Filesz - (addr - p.Vaddr)
		}
	}
	return 0, 0
}

// At returns the bytes from a link-time address to the end of its segment.
func (f *File) At(addr uint64) []byte { return f.Range(f.locate(addr)) }

// ReadAddr copies the bytes at a link-time address into p. Unlike At, it leaves
// no pages resident.
func (f *File) ReadAddr(p []byte, addr uint64) error {
	offset, size := f.locate(addr)
	if uint64(len(f.Range(offset, size))) < uint64(len(p)) {
		return io.ErrUnexpectedEOF
	}
	if f.disk == nil {
		copy(p, f.Range(offset, size))
		return nil
	}
	_, err := f.disk.ReadAt(p, int64(offset))
	return err
}

// IsCode reports whether a link-time address is in an executable section, or
// in an executable segment of a file without sections.
func (f *File) IsCode(addr uint64) bool {
	for _, s := range f.Sections {
		if s.Flags&elf.SHF_EXECINSTR != 0 && addr-s.Addr < s.Size {
			return true
		}
	}
	for _, p := range f.Progs {
		if len(f.Sections) == 0 && p.Flags&elf.PF_X != 0 && addr-p.Vaddr < p.Memsz {
			return true
		}
	}
	return false
}

// BuildID returns the GNU build id as raw bytes, or "".
func (f *File) BuildID() string { return f.buildID }

func (f *File) findBuildID() string {
	// Sections first: a debug file's segments no longer match its contents.
	for _, s := range f.Sections {
		if s.Type == elf.SHT_NOTE {
			if id := f.buildIDIn(f.Range(s.Offset, s.FileSize), s.Addralign); id != "" {
				return id
			}
		}
	}
	for _, p := range f.Progs {
		if p.Type == elf.PT_NOTE {
			if id := f.buildIDIn(f.Range(p.Off, p.Filesz), p.Align); id != "" {
				return id
			}
		}
	}
	return ""
}

func (f *File) buildIDIn(notes []byte, align uint64) string {
	const ntGNUBuildID, maxBuildID = 3, 64
	if align != 8 {
		align = 4
	}
	r := f.Reader(notes)
	field := func(size uint32) []byte {
		content := r.Bytes(uint64(size))
		r.Skip(min(-uint64(r.Pos)%align, uint64(r.Len())))
		return content
	}
	for r.Len() > 0 {
		nameSize, size, kind := r.U32(), r.U32(), r.U32()
		name, content := field(nameSize), field(size)
		if kind == ntGNUBuildID && string(name) == "GNU\x00" && size <= maxBuildID {
			return string(content)
		}
	}
	return ""
}

// Prefetch starts to read parts of the file from disk.
func (f *File) Prefetch(parts ...[]byte) {
	for _, part := range parts {
		if f.disk != nil && len(part) > 0 {
			// The part is a slice of f.data, so it ends where that does.
			offset := cap(f.data) - cap(part)
			mapped.Prefetch(f.data[offset&^(os.Getpagesize()-1) : offset+len(part)])
		}
	}
}
