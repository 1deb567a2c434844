package v8

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/unwind"
)

// The slots of a frame, in words below its fp.
const (
	markerSlot         = 1 // or the context
	closureSlot        = 2
	bytecodeSlot       = 4
	bytecodeOffsetSlot = 5
)

// A convention is what V8 does on one architecture.
type convention struct {
	// root points rootBias into the isolate, and closure at the function being called.
	root, closure arch.Reg
	rootBias      uint64
	// exitSlot is where an entry frame keeps the fp of the exit frame above it, and
	// fastSlot that of a fast call.
	exitSlot, fastSlot int64
	entry              entryFrame
	// markedEntry is the older entry frame, whose fp points at -1 in place of a saved fp.
	markedEntry entryFrame
}

// An entryFrame says where C's state is, in bytes from fp.
type entryFrame struct {
	fp, pc, sp int32
	// The registers are saved in order, from first on, step bytes apart.
	registers   []arch.Reg
	first, step int32
}

var conventions = map[arch.Family]convention{
	arch.FamilyAMD64: {
		root: arch.R13, rootBias: 128, closure: arch.RDI, exitSlot: 8, fastSlot: 9,
		entry: entryFrame{fp: 0, pc: 8, sp: 16, registers: []arch.Reg{arch.R12, arch.R13, arch.R14, arch.R15, arch.RBX}, first: -24, step: -8},
	},
	// The floating-point registers are saved between the others and the caller.
	arch.FamilyARM64: {
		root: 26, closure: 1, exitSlot: 3, fastSlot: 5,
		entry:       entryFrame{fp: 0, pc: 8, sp: 160, registers: numbered(19, 28), first: 16, step: 8},
		markedEntry: entryFrame{fp: 88, pc: 96, sp: 168, registers: numbered(19, 28), first: 8, step: 8},
	},
	// On these two, they are saved below the others.
	arch.FamilyARM: {
		root: 10, rootBias: 4095, closure: 1, exitSlot: 3,
		entry:       entryFrame{fp: 0, pc: 4, sp: 100, registers: numbered(4, 10), first: 72, step: 4},
		markedEntry: entryFrame{fp: 96, pc: 100, sp: 104, registers: numbered(4, 10), first: 68, step: 4},
	},
	arch.FamilyMIPS64: {
		root: 22, closure: 5, exitSlot: 3,
		entry: entryFrame{fp: 120, pc: 128, sp: 136, registers: numbered(16, 23), first: 56, step: 8},
	},
}

func numbered(first, last arch.Reg) (registers []arch.Reg) {
	for reg := first; reg <= last; reg++ {
		registers = append(registers, reg)
	}
	return registers
}

// frameRules are the ways out of frames that have been built.
type frameRules struct {
	convention
	// entering is the shape of a function's first instruction.
	entering                                           shape
	plain, halfEntry, leavingEntry, leavingMarkedEntry *unwind.Rule
}

func newFrameRules(a *arch.Arch) frameRules {
	word := int32(a.WordSize)
	r := frameRules{convention: conventions[a.Family], entering: &flow.Frameless{Rule: flow.Leaf(a)}}
	r.plain = r.rule(a, entryFrame{fp: 0, pc: word, sp: 2 * word})
	r.plain.SetReg(r.root, unwind.Loc{})
	r.halfEntry = r.rule(a, entryFrame{fp: r.entry.fp, pc: r.entry.pc, sp: r.entry.sp})
	if r.leavingEntry = r.rule(a, r.entry); r.markedEntry.sp != 0 {
		r.leavingMarkedEntry = r.rule(a, r.markedEntry)
	}
	return r
}

func (*frameRules) rule(a *arch.Arch, e entryFrame) *unwind.Rule {
	at := func(offset int32) unwind.Loc { return unwind.Loc{Kind: unwind.AtCFA, Offset: offset - e.sp} }
	rule := &unwind.Rule{Method: unwind.ByRuntime, CFA: unwind.Loc{Kind: unwind.IsReg, Base: a.FP, Offset: e.sp}, PC: at(e.pc)}
	for reg := range a.CalleeSaved.All() {
		rule.SetReg(reg, unwind.Loc{Kind: unwind.Undefined})
	}
	for i, reg := range e.registers {
		rule.SetReg(reg, at(e.first+int32(i)*e.step))
	}
	rule.SetReg(a.FP, at(e.fp))
	return rule
}

// A shape is the way out of code that has no frame at some pc. It is nil where
// there is one.
type shape = *flow.Frameless

func pcKey(pc unwind.PC) uint64 {
	if pc.Returning {
		return pc.Addr<<1 | 1
	}
	return pc.Addr << 1
}

// texts is code in several pieces.
type texts []isa.Text

func (ts texts) At(addr uint64) []byte {
	for _, t := range ts {
		if code := t.At(addr); len(code) > 0 {
			return code
		}
	}
	return nil
}

// shapeIn follows jumps from some code into the builtins.
func (r *runtime) shapeIn(text isa.Text, pc unwind.PC) shape {
	// Generated code has no frame only in its first and last few instructions.
	steps := 40
	if r.Holds(pc.Addr) {
		steps = 400
	}
	all := texts{text, isa.Bytes{Addr: r.builtins.Addr + r.bias, Data: r.builtins.Data}}
	for _, start := range r.copies {
		all = append(all, isa.Bytes{Addr: start, Data: r.builtins.Data})
	}
	s := flow.New(r.set, flow.Bare{Text: all}).Frameless(pc, steps)
	if s != nil {
		s.SetReg(r.rules.root, unwind.Loc{})
	}
	return s
}
