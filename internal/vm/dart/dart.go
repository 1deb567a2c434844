// Package dart has the plug-ins for Dart's VM, and for its AOT snapshots.
//
// A snapshot is an ELF file with symbols and DWARF, which package image names and walks
// as it does any binary. Its only code elsewhere is the trampoline of FFI callbacks,
// which the VM copies.
//
// The JIT's code has the same frames, and is walked by the same reading of instructions.
// The VM describes its heap to no outsider, so names come from its perf map. Nothing
// here depends on an offset in that heap.
package dart

import (
	"bytes"
	"fmt"
	"regexp"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// VM is the plug-in for dartvm, dartaotruntime and the runtime in a compiled executable.
var VM = vm.Plugin{Recognise: recognise, Learn: learn}

// module is what profiles call the home of generated code.
const module = "[dart]"

func recognise(im *image.Image) (found bool) {
	im.Inspect(func(f *elffile.File) {
		if f.MayExport("Dart_VersionString") { // or import, as a native extension does
			_, found = im.Lookup("Dart_VersionString")
		}
	})
	return found
}

type layout struct {
	set *isa.Set
	// hasMap is set for a VM that can write a perf map, which one without a JIT cannot.
	hasMap bool
}

func learn(im *image.Image) (vm.Layout, error) {
	l, version := &layout{set: flow.SetFor(im.Arch(), 0)}, "of an unknown version"
	im.Inspect(func(f *elffile.File) {
		if found := findVersion(f.All()); found != "" {
			version = found
		}
		l.hasMap = bytes.Contains(f.All(), []byte("generate_perf_events_symbols"))
	})
	if version[:2] != "3." {
		return nil, fmt.Errorf("%s: Dart %s is not supported, so its generated code is walked as any other, and FFI callbacks have no names", im.Path(), version)
	}
	return l, nil
}

var versionStart = regexp.MustCompile(`(\d+\.\d+\.\d+)[^ \x00]* \([^\x00]*$`)

// findVersion looks for the likes of `3.12.1 (stable) (DATE) on "linux_x64"`.
func findVersion(file []byte) string {
	const longest = 160
	end := max(0, bytes.Index(file, []byte(`) on "linux_`)))
	if match := versionStart.FindSubmatch(file[max(0, end-longest):end]); match != nil {
		return string(match[1])
	}
	return ""
}

// A runtime is the VM of one process.
type runtime struct {
	*layout
	target      vm.Target
	trampolines map[unwind.PC]*trampolineFrame
	inliner     *inliner // may be nil
}

// Attach implements vm.Layout.
func (l *layout) Attach(_ uint64, target vm.Target) vm.Runtime {
	return &runtime{l, target, map[unwind.PC]*trampolineFrame{}, inlinerOf(target.Origin())}
}

// Holds implements vm.Runtime. The VM's own binary is all C++.
func (*runtime) Holds(uint64) bool { return false }

// Identify implements vm.JIT.
func (r *runtime) Identify(f *vm.Frame) {
	if f.InBinary || f.Spot != nil {
		return
	}
	if t := r.trampoline(f.PC); t != nil {
		f.Spot, f.Rule = &t.spot, &t.rule
	}
	f.Dialect = r
}

// KeepsOnlyFP implements vm.Chainer.
func (*runtime) KeepsOnlyFP() {}

// Module implements vm.Dialect.
func (*runtime) Module() string { return module }

// Rule implements vm.Dialect.
func (*runtime) Rule(code *flow.Analyzer, pc unwind.PC) unwind.Rule { return code.Dart(pc, false) }

// Inlines implements vm.Dialect.
func (r *runtime) Inlines(code *vm.Code) func(uint64) []vm.Position {
	if r.inliner == nil || code.Tier != optimizedTier {
		return nil
	}
	if err := r.inliner.problem(); err != nil {
		r.target.Note("Dart's VM service has named no inlined functions, as " + err.Error())
	}
	return r.inliner.positions(code)
}

// Hint implements vm.Dialect.
func (r *runtime) Hint() string {
	if !r.hasMap {
		return ""
	}
	return "Dart's functions have no names, as its VM wrote no perf map; start it with: dart " + mapFlag + " ..."
}
