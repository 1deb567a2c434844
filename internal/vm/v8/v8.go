// Package v8 is the plug-in for V8, the JavaScript engine of Node.
//
// Three kinds of code share a thread's stack. C++ is like any other. Builtins are
// assembly in V8's binary, with no unwind tables; the interpreter is among them.
// Generated code lives in V8's heap, behind a header that leads to its function,
// its source positions and what was inlined into it.
//
// All but C++ keep a chain of frame pointers, and no register across a call. Below
// its saved pair a frame has a marker of its type, or else a context and the closure
// that runs in it. C++ calls JavaScript through an entry frame, which saves C's
// registers. JavaScript calls C++ through an exit frame, or, for a fast call, only
// notes its fp and pc in the isolate.
//
// The collector moves closures every millisecond, and reuses their addresses. So a
// sample captures, for each frame, the few words that identify its function. Names,
// lines and code are read a little later, and believed only if the heap still
// shows the same identity.
package v8

import (
	"errors"
	"fmt"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/vm"
)

// Plugin is the plug-in.
var Plugin = vm.Plugin{Recognise: recognise, Learn: learn}

// module is what profiles call the home of JavaScript functions.
const module = "[v8]"

func recognise(im *image.Image) (found bool) {
	im.Inspect(func(f *elffile.File) { found = f.MayExport(constantPrefix + "off_fp_function") })
	return found
}

func learn(im *image.Image) (vm.Layout, error) {
	l := &layout{arch: im.Arch(), image: im}
	err := errors.New("the file was cut short")
	im.Inspect(func(f *elffile.File) { err = l.read(f) })
	if err != nil {
		return nil, fmt.Errorf("%s: JavaScript frames have no names: %w", im.Path(), err)
	}
	return l, nil
}

// A runtime is all the isolates of a process.
type runtime struct {
	*layout
	bias   uint64
	target vm.Target
	heap   heap

	// copies are where the process has copied the builtins to.
	copies    []uint64
	shapes    map[uint64]shape // of builtins, by pcKey
	functions map[identity]*function
	scripts   map[scriptKey]*script
	codes     codeIndex
	// bytecodes serves the samples that have captured nothing but their stack.
	bytecodes map[uint64]sighting
	nameless  map[string]*vm.Spot
	isolate   isolateSlot
	// unbuilt is set while the last frame was of a builtin that is to build the next one.
	unbuilt bool
}

// Attach implements vm.Layout.
func (l *layout) Attach(bias uint64, target vm.Target) vm.Runtime {
	return &runtime{
		layout: l, bias: bias, target: target, heap: heap{layout: l, target: target, bias: bias, types: map[uint64]uint16{}},
		shapes: map[uint64]shape{}, functions: map[identity]*function{}, scripts: map[scriptKey]*script{},
		bytecodes: map[uint64]sighting{}, nameless: map[string]*vm.Spot{},
	}
}

// KeepsOnlyFP implements vm.Chainer.
func (*runtime) KeepsOnlyFP() {}

// mostRemembered bounds a cache, for a program that never stops making functions.
const mostRemembered = 1 << 16

func remember[K comparable, V any](cache map[K]V, key K, value V) V {
	if len(cache) >= mostRemembered {
		clear(cache)
	}
	cache[key] = value
	return value
}
