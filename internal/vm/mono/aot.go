package mono

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/dwarf"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/cfi"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// AOTPlugin is the plug-in for an assembly that was compiled ahead of time. That is
// a shared library, and all that is needed is in the file.
var AOTPlugin = vm.Plugin{Recognise: defines("mono_aot_file_info"), Learn: learnAOT}

// An aotLayout points into its image, so it is read only inside Inspect.
type aotLayout struct {
	image  *image.Image
	frames *cfi.Table
	// names are by the start of the method.
	names map[uint64]string
}

func learnAOT(im *image.Image) (vm.Layout, error) {
	l := &aotLayout{image: im, names: map[uint64]string{}}
	if !im.Inspect(l.read) {
		return nil, fmt.Errorf("%s: %w", im.Path(), errCutShort)
	}
	return l, nil
}

func (l *aotLayout) read(f *elffile.File) {
	section := func(name string) []byte {
		contents, _ := f.Contents(f.Section(name))
		return contents
	}
	l.frames = cfi.DebugFrame(l.image.Arch(), section(".debug_frame"), f.IsCode)
	for code, name := range dwarf.New(dwarf.Sections{Info: section(".debug_info"), Abbrev: section(".debug_abbrev"), BigEndian: f.BigEndian()}).PlainNames() {
		l.names[code.Start] = name
	}
}

// An aotImage is an aotLayout in one process.
type aotImage struct {
	*aotLayout
	bias  uint64
	rules rules
	// bodies are by their start, and by each pc that was asked about. Outside of a method they are nil.
	bodies map[uint64]*body
}

// Attach implements vm.Layout.
func (l *aotLayout) Attach(bias uint64, _ vm.Target) vm.Runtime {
	return &aotImage{l, bias, newRules(l.image.Arch()), map[uint64]*body{}}
}

// Holds implements vm.Runtime.
func (a *aotImage) Holds(addr uint64) (holds bool) {
	a.image.Inspect(func(f *elffile.File) { holds = f.IsCode(addr - a.bias) })
	return holds
}

// Identify implements vm.JIT. The stubs between methods are left to their symbols.
func (a *aotImage) Identify(f *vm.Frame) {
	if !f.InBinary || f.Spot != nil {
		return
	}
	if b := a.bodyAt(f.PC.Lookup()); b != nil {
		p := a.rules.placeIn(b, f.PC)
		f.Spot, f.Rule = &p.spot, p.rule
	}
}

func (a *aotImage) bodyAt(addr uint64) *body {
	b, known := a.bodies[addr]
	if known || !a.Holds(addr) {
		return b
	}
	a.image.Inspect(func(f *elffile.File) {
		start, end, ok := a.frames.Bounds(addr - a.bias)
		if !ok || end-start > uint64(len(f.At(start))) {
			return
		}
		if b = a.bodies[start+a.bias]; b == nil {
			b = newBody(a.nameOf(start), "aot", isa.Bytes{Addr: start + a.bias, Data: append([]byte(nil), f.At(start)[:end-start]...)}, a.rule)
			a.bodies[start+a.bias] = b
		}
	})
	a.bodies[addr] = b
	return b
}

func (a *aotImage) nameOf(start uint64) string {
	if name := a.names[start]; name != "" {
		return respell(strings.Clone(name))
	}
	symbol, _ := a.image.Symbol(image.Addr(start))
	return cmp.Or(symbol.Name, unknownName)
}

func (a *aotImage) rule(addr uint64) unwind.Rule {
	rule := unwind.Rule{End: unwind.NoBinary}
	a.image.Inspect(func(*elffile.File) { rule, _ = a.frames.RuleWithoutEpilogue(addr - a.bias) })
	return rule
}
