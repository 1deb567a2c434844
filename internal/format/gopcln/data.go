package gopcln

import (
	"bytes"
	"debug/elf"
	"iter"

	"github.com/unspool/unspool/internal/format/elffile"
)

// Data reads the static data of a binary as it is after relocation, at
// link-time addresses.
type Data struct {
	WordSize uint64

	file *elffile.File
	// Some linkers leave relocated words zero in the file.
	relocated map[uint64]uint64
}

// NewData returns the Data of f.
func NewData(f *elffile.File) *Data {
	d := &Data{uint64(f.WordSize()), f, map[uint64]uint64{}}
	for rel := range f.Relocations(true) {
		if target := rel.Target(); target != 0 && d.Word(rel.Addr) != target {
			d.relocated[rel.Addr] = target
		}
	}
	return d
}

// Word returns the word at addr, or zero.
func (d *Data) Word(addr uint64) uint64 {
	if value, ok := d.relocated[addr]; ok {
		return value
	}
	r := d.file.Reader(d.file.At(addr))
	return r.Uint(int(d.WordSize))
}

// Text returns a copy of the bytes at addr, or "".
func (d *Data) Text(addr, size uint64) string {
	r := d.file.Reader(d.file.At(addr))
	return string(r.Bytes(size))
}

// Find yields the addresses of some bytes, in the segments that have the flags.
func (d *Data) Find(needle []byte, flags elf.ProgFlag) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		// Code comes first, and seldom shares its segment with data.
		for i := len(d.file.Progs) - 1; i >= 0; i-- {
			p := d.file.Progs[i]
			if p.Type != elf.PT_LOAD || p.Flags&flags != flags {
				continue
			}
			data := d.file.Range(p.Off, p.Filesz)
			for at := 0; ; at++ {
				found := bytes.Index(data[at:], needle)
				if at += found; found < 0 {
					break
				}
				if !yield(p.Vaddr + uint64(at)) {
					return
				}
			}
		}
	}
}

// PointersTo yields the addresses that hold target, in the segments that have
// the flags.
func (d *Data) PointersTo(target uint64, flags elf.ProgFlag) iter.Seq[uint64] {
	needle := make([]byte, d.WordSize)
	if d.WordSize == 4 {
		d.file.ByteOrder.PutUint32(needle, uint32(target))
	} else {
		d.file.ByteOrder.PutUint64(needle, target)
	}
	return func(yield func(uint64) bool) {
		for addr, value := range d.relocated {
			if value == target && !yield(addr) {
				return
			}
		}
		d.Find(needle, flags)(yield)
	}
}
