// Package flow makes unwind Rules from instructions, on any architecture.
//
// It has two ways. It runs forward from the pc to a return, which shows where
// the caller's state will come from. That needs no symbol, and is as right in a
// prologue, a jump table's case or a cold part as anywhere. Where no return can
// be reached, it runs from the function's entry to the pc instead, which shows
// where that state was put. In stripped code it finds the entry by its prologue.
package flow

import (
	"sync"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/isa/arm"
	"github.com/unspool/unspool/internal/isa/arm64"
	"github.com/unspool/unspool/internal/isa/mips"
	"github.com/unspool/unspool/internal/isa/x86"
	"github.com/unspool/unspool/unwind"
)

// SetFor returns the decoder of an architecture. On MIPS, gp is the binary's
// global pointer, or zero.
func SetFor(a *arch.Arch, gp uint64) *isa.Set {
	switch a.Family {
	case arch.FamilyARM64:
		return arm64.Set
	case arch.FamilyARM:
		return arm.Set
	case arch.FamilyMIPS64:
		return mips.NewSet(a, gp)
	default:
		return x86.Set
	}
}

// A Binary is code, and whatever is known about it.
type Binary interface {
	isa.Text
	// Function returns the function that holds an address, if that is known.
	Function(addr uint64) (Function, bool)
	// Callee describes where a call or a jump goes.
	Callee(in *isa.Insn) Callee
}

// A Function is a range of code.
type Function struct {
	// End is zero if it is not known.
	Start, End uint64
	// Called is set if Start is known to be where calls enter.
	Called bool
}

// A Callee is the target of a call.
type Callee struct {
	// Addr is zero unless the callee's own code is in the same binary.
	Addr uint64
	// Name is set for a function that the dynamic linker finds.
	Name string
	// IsStub is set if the call goes to a procedure linkage table.
	IsStub bool
}

// Bare is a Binary of which nothing is known but its bytes.
type Bare struct{ isa.Text }

// Function implements Binary.
func (Bare) Function(uint64) (Function, bool) { return Function{}, false }

// Callee implements Binary.
func (Bare) Callee(in *isa.Insn) Callee { return Callee{Addr: in.To} }

// An Analyzer makes the rules of one Binary. It is safe for concurrent use.
type Analyzer struct {
	set    *isa.Set
	arch   *arch.Arch
	binary Binary

	mu      sync.Mutex
	insns   map[uint64]*isa.Insn
	returns map[uint64]bool
	entered map[uint64]*entryAnalysis
	states  int // in all of entered
	swept   map[uint64][]uint64
	framed  map[uint64]bool // see rememberPlain
}

// New returns the Analyzer of a Binary.
func New(set *isa.Set, binary Binary) *Analyzer {
	return &Analyzer{
		set: set, arch: set.Arch, binary: binary,
		insns: map[uint64]*isa.Insn{}, returns: map[uint64]bool{}, entered: map[uint64]*entryAnalysis{}, swept: map[uint64][]uint64{},
	}
}

// maxSteps bounds the instructions that one analysis visits, and that are
// remembered.
const maxSteps = 30_000

func (z *Analyzer) decode(addr uint64) *isa.Insn {
	in := z.insns[addr]
	if in == nil {
		if len(z.insns) > maxSteps {
			clear(z.insns)
		}
		in = new(z.set.Decode(z.binary, addr))
		z.insns[addr] = in
	}
	return in
}

// start returns the address of the instruction that pc is at or in.
func (z *Analyzer) start(pc unwind.PC) uint64 {
	if z.set.Start != nil && !pc.Returning {
		return z.set.Start(z.binary, pc.Value())
	}
	return pc.Value()
}

// FollowsCall reports whether a call can end at pc.
func (z *Analyzer) FollowsCall(pc unwind.PC) bool {
	_, ok := z.set.CallBefore(z.binary, pc.Value())
	return ok
}

// Rule returns the rule at pc. It is a Guess if it rests on more than the
// instructions, and its End is NoRule if not even a guess is left.
func (z *Analyzer) Rule(pc unwind.PC) unwind.Rule {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.endsThread(pc) {
		return unwind.Rule{End: unwind.Root}
	}
	exit := z.searchExit(pc, maxSteps)
	if exit.sure {
		return exit.rule
	}
	search := z.searchEntry(pc, exit)
	switch {
	// Some assembly, such as a lazy binder, is entered with words already pushed.
	case search.found && (search.proven || !exit.found || exit.presumed):
		return search.rule
	case exit.found && (!exit.presumed || !search.hasBody):
		return exit.rule
	case search.hasBody:
		return search.body
	case exit.looksFrameless && !search.reached:
		rule := Leaf(z.arch)
		rule.Guess = true
		return rule
	case search.entryKnown && !search.keepsFramePointer:
		// fp belongs to some caller, or to none. Following it would skip frames.
		return unwind.Rule{End: unwind.NoRule}
	}
	return FramePointer(z.arch, pc.Thumb)
}

// FromSP returns the rule at pc of a function that is entered at its start, if
// the size of its frame is fixed there. It needs no register but sp.
func (z *Analyzer) FromSP(pc unwind.PC, function Function) (unwind.Rule, bool) {
	z.mu.Lock()
	defer z.mu.Unlock()
	e := z.analyzeFrom(function.Start|pc.Value()&z.arch.ThumbBit, function)
	m := e.stateAt(pc)
	if m == nil && pc.Returning { // a jump table leads there
		m = e.bodyState()
	}
	if m == nil || e.broken {
		return unwind.Rule{}, false
	}
	rule, ok := e.ruleOf(m)
	return rule, ok && rule.CFA.Base == z.arch.SP
}

// Epilogue returns the rule at pc if a return is only a few instructions away.
func (z *Analyzer) Epilogue(pc unwind.PC) (unwind.Rule, bool) {
	const longest = 24
	z.mu.Lock()
	defer z.mu.Unlock()
	exit := z.searchExit(pc, longest)
	return exit.rule, exit.sure && !exit.called
}
