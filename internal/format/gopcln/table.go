// Package gopcln reads the function tables of a Go binary (its pclntab), which
// survive stripping: names, lines, inline trees and frame sizes. It covers Go
// 1.18 and later. The layouts are those of the runtime's symtab.go.
package gopcln

import (
	"debug/elf"
	"errors"
	"iter"
	"sort"

	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/wire"
)

const (
	magicGo12  = 0xfffffffb
	magicGo116 = 0xfffffffa
	magicGo118 = 0xfffffff0
	magicGo120 = 0xfffffff1
)

// A Table is a pclntab. It is safe for concurrent use. A nil Table has no
// functions.
type Table struct {
	file       *elffile.File
	magic      uint32
	quantum    uint64 // the size of the smallest instruction
	funcCount  int
	text       uint64
	names      []byte
	unitFiles  []byte
	fileNames  []byte
	pcValues   []byte
	funcs      []byte
	inlineData []byte // what the runtime calls gofunc; nil if it was not found
}

// InFile reports, cheaply, whether the Go linker had a part in f.
func InFile(f *elffile.File) bool {
	return f.Section(".gopclntab") != nil || f.Section(".go.buildinfo") != nil
}

// Open finds the table of a file for which InFile is true.
func Open(f *elffile.File) (*Table, error) {
	// Before Go 1.26, a position-independent binary keeps the table with its
	// other relocated data, where the system linker gives it no section.
	for _, name := range []string{".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"} {
		section := f.Section(name)
		data := f.Raw(section)
		for at := 0; at+8 <= len(data); at += f.WordSize() {
			switch f.ByteOrder.Uint32(data[at:]) {
			case magicGo118, magicGo120:
				if t := parse(f, data[at:], section.Addr+uint64(at)); t != nil {
					return t, nil
				}
			case magicGo12, magicGo116:
				if at == 0 {
					return nil, errors.New("the function table is from a Go release before 1.18")
				}
			}
		}
	}
	return nil, errors.New("the Go function table is damaged, or from an unknown release")
}

func parse(f *elffile.File, data []byte, addr uint64) *Table {
	r, word := f.Reader(data), f.WordSize()
	t := &Table{file: f, magic: r.U32()}
	padding := r.U16()
	t.quantum = uint64(r.U8())
	if padding != 0 || int(r.U8()) != word {
		return nil
	}
	count := r.Uint(word)
	r.Skip(2 * uint64(word)) // the number of files, and a text start that may be zero
	var namesOffset uint64
	for i, part := range []*[]byte{&t.names, &t.unitFiles, &t.fileNames, &t.pcValues, &t.funcs} {
		offset := r.Uint(word)
		if offset >= uint64(len(data)) {
			return nil
		}
		if *part = data[offset:]; i == 0 {
			namesOffset = offset
		}
	}
	if count == 0 || count >= uint64(len(t.funcs)/8) {
		return nil
	}
	t.funcCount = int(count)

	module := findModule(NewData(f), addr, addr+namesOffset)
	if module == nil {
		return nil
	}
	t.text = module[moduleText]
	// The releases differ in how many words come before gofunc.
	for _, candidate := range module[moduleText:] {
		if data := f.At(candidate); t.holdsInlineTrees(data) {
			t.inlineData = data
			break
		}
	}
	return t
}

// Positions among the words of the runtime's moduledata.
const (
	moduleText  = 22 // after the header pointer, six slices, findfunctab, minpc and maxpc
	moduleWords = 52 // enough to reach gofunc
)

// findModule returns the words of the moduledata that points to the table.
func findModule(d *Data, tableAddr, namesAddr uint64) []uint64 {
	for addr := range d.PointersTo(tableAddr, elf.PF_W) {
		if d.Word(addr+d.WordSize) == namesAddr {
			words := make([]uint64, moduleWords)
			for i := range words {
				words[i] = d.Word(addr + uint64(i)*d.WordSize)
			}
			return words
		}
	}
	return nil
}

func (t *Table) u32(data []byte, at uint64) uint32 {
	r := wire.At(data, at, t.file.BigEndian())
	return r.U32()
}

// Find returns the function whose range holds addr, padding included.
func (t *Table) Find(addr uint64) (Func, bool) {
	if t == nil {
		return Func{}, false
	}
	// A last, extra entry holds the end of the last function.
	next := sort.Search(t.funcCount+1, func(i int) bool { return t.entry(i) > addr })
	if next == 0 || next > t.funcCount {
		return Func{}, false
	}
	return t.function(next - 1)
}

// All yields every function, in order of address.
func (t *Table) All() iter.Seq[Func] {
	return func(yield func(Func) bool) {
		for i := 0; t != nil && i < t.funcCount; i++ {
			if f, ok := t.function(i); ok && !yield(f) {
				return
			}
		}
	}
}

// Lookup returns the entry of the function with a name. It searches them all.
func (t *Table) Lookup(name string) (uint64, bool) {
	for f := range t.All() {
		if f.Name == name {
			return f.Entry, true
		}
	}
	return 0, false
}

func (t *Table) entry(i int) uint64 { return t.text + uint64(t.u32(t.funcs, 8*uint64(i))) }
