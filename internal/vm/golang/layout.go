// Package golang is the plug-in for Go's runtime, from Go 1.18 on.
//
// A goroutine (a g) has a small stack of its own, which can move. The thread that
// runs it (an m) has a system stack, which belongs to the pseudo-goroutine g0,
// and a third one for signal handlers. A few assembly functions switch between
// them, and leave the old sp in a g's sched field or in the m:
//
//	systemstack, morestack  run Go code on the system stack, for the goroutine
//	asmcgocall              runs C code there
//	nanotime1, walltime     call the vdso there
//	cgocallback             goes back from C to the goroutine's stack
//	mcall, gogo             give the goroutine up, and take up another
//
// Calls and callbacks nest, so a walk can cross between the two many times.
//
// Offsets come from the type descriptors of g and m, which survive stripping.
package golang

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/format/gopcln"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// Plugin is the plug-in.
var Plugin = vm.Plugin{Recognise: recognise, Learn: learn}

func recognise(im *image.Image) (found bool) {
	im.Inspect(func(f *elffile.File) { found = gopcln.InFile(f) })
	return found
}

// A layout has link-time addresses.
type layout struct {
	arch *arch.Arch
	offsets
	tls        tlsSlot
	text       span
	switches   []switchFunction // in order
	scheduler  span
	hasC       bool
	statics    []span
	waitReason []string
}

type span struct{ start, end uint64 }

func (s span) holds(addr uint64) bool { return s.start <= addr && addr < s.end }

type switchFunction struct {
	span
	leave          func(*crossing) unwind.Stop
	firstFrameSize int32
}

// gRegisters hold the running g in Go code.
var gRegisters = map[arch.Family]arch.Reg{arch.FamilyAMD64: arch.R14, arch.FamilyARM64: 28, arch.FamilyARM: 10, arch.FamilyMIPS64: 30}

func learn(im *image.Image) (vm.Layout, error) {
	l := &layout{arch: im.Arch()}
	err := errors.New("the file was cut short")
	im.Inspect(func(f *elffile.File) { err = l.read(f) })
	if err != nil {
		return nil, fmt.Errorf("%s: Go's switches of stacks cannot be followed: %w", im.Path(), err)
	}
	return l, nil
}

func (l *layout) read(f *elffile.File) error {
	table, err := gopcln.Open(f)
	if err != nil {
		return err
	}
	data := gopcln.NewData(f)
	if err := l.offsets.read(data); err != nil {
		return err
	}
	l.waitReason, l.statics = waitReasons(data), zeroedData(f)
	for function := range table.All() {
		code := span{function.Entry, function.End}
		if l.text.end = code.end; l.text.start == 0 {
			l.text.start = code.start
		}
		name := strings.TrimPrefix(function.Name, "runtime.")
		if leave := leavers[name]; leave != nil && (function.WritesSP || name == "cgocallback") {
			l.switches = append(l.switches, switchFunction{code, leave, function.FirstFrameSize()})
		}
		switch {
		case function.Name == "runtime.schedule":
			l.scheduler = code
		case function.Name == "crosscall2":
			l.hasC = true
		case function.Name == "runtime.systemstack" && function.WritesSP, function.Name == "runtime.load_g":
			l.tls.find(l.arch, f.At(code.start), code)
		}
	}
	return nil
}

// Attach implements vm.Layout.
func (l *layout) Attach(bias uint64, _ vm.Target) vm.Runtime { return &runtime{l, bias} }

type runtime struct {
	*layout
	bias uint64
}

// Holds implements vm.Runtime.
func (r *runtime) Holds(addr uint64) bool { return r.text.holds(addr - r.bias) }

// switchAt returns an index into switches, or -1.
func (r *runtime) switchAt(addr uint64) int {
	return slices.IndexFunc(r.switches, func(f switchFunction) bool { return f.holds(addr - r.bias) })
}
