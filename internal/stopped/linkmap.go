package stopped

import (
	"debug/elf"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elfcore"
	"github.com/unspool/unspool/unwind"
)

// A LinkMap finds the binaries of a process that has no list of mappings, as
// under qemu-user: from its program, its auxiliary vector, and the list that the
// dynamic linker keeps.
type LinkMap struct {
	code    *Code
	files   *Files
	program *image.Image
	layout  image.Layout
	bias    uint64
	// Missing holds the libraries that could not be opened, by their bias.
	Missing map[uint64]*Module
	known   map[library]bool
}

type library struct {
	name string
	bias uint64
}

// SameProgram matches the program that an auxiliary vector was made for.
func SameProgram(auxv map[uint64]uint64) Matcher {
	return func(im *image.Image) error {
		if l := im.Layout(); auxv[elfcore.AuxEntry]-uint64(l.Entry) != auxv[elfcore.AuxHeaders]-uint64(l.Headers) {
			return anotherBuild(im)
		}
		return nil
	}
}

// NewLinkMap maps a program and its dynamic linker.
func NewLinkMap(code *Code, files *Files, program *Module, auxv map[uint64]uint64) *LinkMap {
	l := &LinkMap{code: code, files: files, program: program.Image(), layout: program.Image().Layout(), Missing: map[uint64]*Module{}, known: map[library]bool{}}
	l.bias = auxv[elfcore.AuxEntry] - uint64(l.layout.Entry)
	code.MapImage(program, l.bias)
	if l.layout.Interpreter != "" {
		l.add(library{l.layout.Interpreter, auxv[elfcore.AuxInterpreter]}, nil)
	}
	return l
}

func (l *LinkMap) add(lib library, matches Matcher) {
	if l.known[lib] {
		return
	}
	l.known[lib] = true
	m := &Module{Path: lib.name, Open: func() (*image.Image, error) { return l.files.Open(lib.name, matches) }}
	if m.Image() != nil {
		l.code.MapImage(m, lib.bias)
	} else {
		l.Missing[lib.bias] = m
	}
}

// Update maps the libraries that are loaded now.
func (l *LinkMap) Update(memory unwind.Memory) {
	const mostLibraries = 10_000 // ends a cycle
	a := l.code.arch
	size := uint64(a.WordSize)
	word := func(addr uint64) uint64 { return Word(a, memory, addr) }
	// struct r_debug has the list after its version. A struct link_map is a
	// bias, a name, the address of the dynamic segment, and the next.
	entry := word(l.debugRecord(a, word) + size)
	for count := 0; entry != 0 && count < mostLibraries; count++ {
		bias, name, dynamic := word(entry), Text(memory, word(entry+size)), word(entry+2*size)
		// The vdso has a name but no path, and the program has neither.
		if name != "" && name != "linux-vdso.so.1" {
			l.add(library{name, bias}, func(im *image.Image) error {
				if uint64(im.Layout().Dynamic)+bias != dynamic {
					return anotherBuild(im)
				}
				return nil
			})
		}
		entry = word(entry + 3*size)
	}
}

// debugRecord returns the address of the dynamic linker's struct r_debug.
func (l *LinkMap) debugRecord(a *arch.Arch, word func(uint64) uint64) uint64 {
	const mostEntries = 1000
	size := uint64(a.WordSize)
	for i := uint64(0); i < mostEntries && l.layout.Dynamic != 0; i++ {
		at := l.bias + uint64(l.layout.Dynamic) + 2*size*i
		tag, value := word(at), word(at+size)
		if tag == 0 { // a core omits a segment that is read-only, as this is on MIPS
			tag, value = l.fromFile(a, at), l.fromFile(a, at+size)
		}
		switch mips := a.Family == arch.FamilyMIPS64; {
		case tag == 0:
			return 0
		case elf.DynTag(tag) == elf.DT_DEBUG && !mips:
			return value
		case elf.DynTag(tag) == elf.DT_MIPS_RLD_MAP_REL && mips:
			return word(at + value)
		case elf.DynTag(tag) == elf.DT_MIPS_RLD_MAP && mips:
			return word(value)
		}
	}
	return 0
}

func (l *LinkMap) fromFile(a *arch.Arch, addr uint64) uint64 {
	linked := image.Addr(addr - l.bias)
	data, _ := l.program.Bytes(linked, linked+image.Addr(a.WordSize))
	return Word(a, unwind.Windows{{Addr: addr, Bytes: data}}, addr)
}
