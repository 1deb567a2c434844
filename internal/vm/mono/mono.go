// Package mono is the plug-in for Mono, and for the images that it compiles ahead of time.
//
// Mono's code keeps to the C calling convention, and mostly has no frame pointer. Each
// application domain has a sorted table of what the JIT has made: methods, the wrappers
// through which they call C and are called by it, and trampolines. An entry leads to a
// name, and to unwind operations that are nearly DWARF's. A wrapper that calls C also
// links a record of its frame, the LMF, into a list of the thread's.
//
// Code never moves, and most is never freed, so it is read once, after the sample. A
// dynamic method or a whole domain can be freed, but only after a collection. Such code
// is believed if it was seen both before a sample and after it, or if the collector has
// not run between the sample and the reading.
//
// Samples capture nothing but their stack, until that has proved too little.
package mono

import (
	"errors"
	"fmt"
	"time"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/space"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// Plugin is the plug-in for the runtime.
var Plugin = vm.Plugin{Recognise: defines(rootDomainGetter), Learn: learn}

// module is what profiles call the home of managed methods.
const module = "[mono]"

var errCutShort = errors.New("the file was cut short")

// defines returns a test for a symbol. A program that embeds Mono only imports it.
func defines(name string) func(*image.Image) bool {
	return func(im *image.Image) (found bool) {
		im.Inspect(func(f *elffile.File) {
			if f.MayExport(name) {
				_, found = f.Variable(name)
			}
		})
		return found
	}
}

func learn(im *image.Image) (vm.Layout, error) {
	l, err := &layout{arch: im.Arch()}, errCutShort
	im.Inspect(func(f *elffile.File) { err = l.read(f) })
	if err != nil {
		return nil, fmt.Errorf("%s: methods that Mono compiles at run time have no names, and may cut stacks short: %w", im.Path(), err)
	}
	return l, nil
}

// A runtime is the Mono of one process.
type runtime struct {
	*layout
	memory
	bias  uint64
	rules rules

	codes *space.Space[*code]
	stubs map[unwind.PC]*unwind.Rule
	// unwindTable and domainLists are variables that have been found by searching.
	unwindTable uint64
	domainLists []uint64
	searches    int
	collections collections
	needs       needs
	hurryUntil  time.Duration
	threads     threads
	assemblies  map[uint64]assembly
	nameless    map[string]*vm.Spot
}

// Attach implements vm.Layout.
func (l *layout) Attach(bias uint64, target vm.Target) vm.Runtime {
	return &runtime{
		layout: l, memory: memory{target}, bias: bias, rules: newRules(l.arch),
		codes: space.New[*code](), stubs: map[unwind.PC]*unwind.Rule{}, threads: threads{searched: map[uint64]int{}},
		assemblies: map[uint64]assembly{}, nameless: map[string]*vm.Spot{},
	}
}

// Holds implements vm.Runtime. Mono's own binary is plain C.
func (*runtime) Holds(uint64) bool { return false }
