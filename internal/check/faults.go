package check

import (
	"cmp"
	"maps"
	"slices"

	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/internal/stopped"
)

// A Kind is a kind of Fault.
type Kind string

// The kinds. The last two are faults of unspool's own walk.
const (
	WrongCFI    Kind = "wrong-cfi"
	MissingCFI  Kind = "missing-cfi"
	BrokenChain Kind = "frame-pointer"
	WrongWalk   Kind = "wrong-walk"
	ShortWalk   Kind = "short-walk"
)

// A Fault is one kind of failure in one function.
type Fault struct {
	Kind             Kind
	Function, Module string
	// Addresses are link-time ones, in order. The rest describes the first.
	Addresses []uint64
	File      string
	Line      int
	Problem   string
}

type faultKey struct {
	kind Kind
	stopped.Place
}

// faults holds the first problem of each kind at each place.
type faults map[faultKey]string

func (f faults) add(kind Kind, place stopped.Place, problem string) {
	if key := (faultKey{kind, place}); place.Module != nil && f[key] == "" {
		f[key] = problem
	}
}

func functionAt(place stopped.Place) string {
	positions := place.Positions()
	return positions[len(positions)-1].Function
}

// A Scope says which faults to report.
type Scope struct {
	// Modules picks the binaries. If it is nil, all are picked.
	Modules func(*stopped.Module) bool
	// FramePointers requires them of every function that makes a call.
	FramePointers bool
}

// toolchainCode is what compilers and linkers add to a program without tables.
var toolchainCode = []string{
	"_init", "_fini", "frame_dummy", "register_tm_clones", "deregister_tm_clones", "__do_global_dtors_aux", "call_weak_fn",
	".plt", ".plt.sec", ".plt.got", ".iplt", ".MIPS.stubs",
}

// Faults returns what was found, in order of module and address.
func (j *Judge) Faults(scope Scope) []Fault {
	j.settle(new(Step))
	j.chains.report(scope.FramePointers)
	keys := slices.SortedFunc(maps.Keys(j.faults), func(a, b faultKey) int {
		return cmp.Or(cmp.Compare(a.Module.Path, b.Module.Path), cmp.Compare(a.PC.Addr, b.PC.Addr), cmp.Compare(a.kind, b.kind))
	})
	var list []Fault
	index := map[[3]string]int{}
	for _, key := range keys {
		function := functionAt(key.Place)
		isOurs := key.kind == WrongWalk || key.kind == ShortWalk
		if scope.Modules != nil && !scope.Modules(key.Module) || !isOurs && (slices.Contains(toolchainCode, function) || names.IsStub(function)) {
			continue
		}
		group := [3]string{string(key.kind), key.Module.Path, function}
		if key.Module.Open == nil && key.Generated == nil {
			group[2] = "" // generated code has no functions, unless its JIT names them
		}
		at, known := index[group]
		if !known {
			source := key.Positions()[0]
			at, index[group] = len(list), len(list)
			list = append(list, Fault{key.kind, function, key.Module.Name(), nil, source.File, source.Line, j.faults[key]})
		}
		list[at].Addresses = append(list[at].Addresses, key.PC.Addr)
	}
	return list
}
