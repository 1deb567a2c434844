// Package check single-steps a program, keeps a shadow call stack, and compares
// walks with that at every instruction.
//
// The shadow stack is kept by watching registers. It uses none of the decoders
// and reads no table, so it shares no mistake with what it checks.
package check

import (
	"errors"
	"math"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/stopped"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// A Caller is a frame of the shadow stack, as its callee must leave it.
type Caller struct {
	PC   unwind.PC
	Regs unwind.Registers
	// planted is set for a signal handler's return address.
	planted bool
	// chained is set if its callee need only give back fp; see Tracer.Chained.
	chained bool
	// call tells this call from all others.
	call int
}

// A Step is a program before one instruction.
type Step struct {
	unwind.Snapshot
	// Callers are outermost first.
	Callers []Caller
	// FromRoot is set if the first of them, or else the pc, is the thread's root.
	FromRoot bool
	// Entered is set at a function's first instruction, just after its call.
	Entered bool
	// Returned is the caller that has just been returned to, or nil.
	Returned *Caller
	// Escaped is set after a jump out of some frames, as by longjmp.
	Escaped bool
	// Left is set once the function that RunCalls follows has ended. The step is
	// outside of it, and is there only to say how.
	Left bool
}

// Position returns where the program is.
func (s *Step) Position(a *arch.Arch) unwind.PC { return unwind.NewPC(a, s.PC, false) }

// A Tracer steps a program.
type Tracer struct {
	// Memory is the program's. Blocks of it are forgotten as they may change.
	Memory *source.Blocks
	// Chained, if set, tells the code of a runtime whose callees remove their arguments,
	// and keep no register but fp.
	Chained func(unwind.PC) bool
	// Local, if set, tells the calls with which a function runs a part of itself.
	Local func(from, to uint64) bool

	arch    *arch.Arch
	stepper source.Stepper
	step    Step
	// unwinding is set while longjmp or an exception has moved sp, but has not
	// yet jumped. Nothing says then what the stack is.
	unwinding bool
	calls     int
	// text caches instructions, and failedStore is the last store-exclusive.
	text        map[uint64]uint32
	failedStore uint64
}

// NewTracer returns a Tracer of a program that is at its first instruction.
func NewTracer(a *arch.Arch, stepper source.Stepper) *Tracer {
	t := &Tracer{arch: a, stepper: stepper, Memory: &source.Blocks{Read: stepper.Read, Size: 1024}, text: map[uint64]uint32{}}
	t.step.Memory = t.Memory
	return t
}

// Run visits each instruction until the program ends or visit returns false.
func (t *Tracer) Run(visit func(*Step) bool) error {
	t.step.FromRoot = true
	if err := t.stepper.Registers(&t.step.Snapshot); err != nil {
		return err
	}
	_, err := t.follow(visit, false)
	return ignoreExit(err)
}

// RunCalls is Run for each call of the function at addr, and all that it calls.
func (t *Tracer) RunCalls(addr uint64, visit func(*Step) bool) error {
	for more := true; more; {
		err := t.stepper.RunTo(addr)
		if err == nil {
			err = t.stepper.Registers(&t.step.Snapshot)
		}
		if err == nil {
			t.Memory.Forget(math.MaxUint64)
			t.step.Callers = t.step.Callers[:0]
			t.push(false)
			more, err = t.follow(visit, true)
		}
		if err != nil {
			return ignoreExit(err)
		}
	}
	return nil
}

func ignoreExit(err error) error {
	if errors.Is(err, source.ErrExited) {
		return nil
	}
	return err
}

// follow reports whether it ended because the first function returned.
func (t *Tracer) follow(visit func(*Step) bool, untilReturn bool) (bool, error) {
	s := &t.step
	for {
		if s.Left = untilReturn && len(s.Callers) == 0; !t.unwinding || s.Left {
			if more := visit(s); !more || s.Left {
				t.unwinding, s.Returned = false, nil
				return more, nil
			}
			s.Escaped = false
		}
		before := s.Snapshot
		signalled, err := t.advance()
		if err == nil {
			err = t.stepper.Registers(&s.Snapshot)
		}
		if err != nil {
			return false, err
		}
		// A function changes its own frame. What it may change in older ones
		// is no saved register.
		const margin = 16
		changed := uint64(math.MaxUint64)
		if n := len(s.Callers); n > 0 {
			changed = max(s.Callers[n-1].Regs.Values[t.arch.SP], before.Regs.Values[t.arch.SP]) + margin
			if s.Callers[n-1].chained {
				changed = max(changed, s.Callers[n-1].Regs.Values[t.arch.FP])
			}
		}
		t.Memory.Forget(changed)
		t.update(&before, signalled)
	}
}

// advance runs one instruction. On arm64, a store-exclusive fails whenever it is
// stepped to, so the second try at one runs from its load without stopping.
func (t *Tracer) advance() (signalled bool, err error) {
	const exclusiveMask, load, store, longest = 0x3fc00000, 0x08400000, 0x08000000, 128
	if pc := t.step.PC; t.arch.Family == arch.FamilyARM64 {
		switch kind := t.instruction(pc) & exclusiveMask; {
		case kind == load && t.failedStore-pc < longest:
			end := t.failedStore + 4
			t.failedStore = 0
			return false, t.stepper.RunTo(end)
		case kind == store:
			t.failedStore = pc
		case t.failedStore-pc+8 > longest: // it has left the loop
			t.failedStore = 0
		}
	}
	return t.stepper.Step()
}

// push adds the caller of a function that has just been entered.
func (t *Tracer) push(planted bool) {
	a, s := t.arch, &t.step
	t.calls++
	caller := Caller{Regs: s.Regs, planted: planted, call: t.calls}
	value := s.Regs.Values[a.Link]
	if !a.HasLink {
		value = stopped.Word(a, t.Memory, s.Regs.Values[a.SP])
		caller.Regs.Values[a.SP] += uint64(a.WordSize)
	}
	caller.PC = unwind.NewPC(a, value, true)
	caller.chained = t.Chained != nil && t.Chained(caller.PC)
	s.Callers, s.Entered = append(s.Callers, caller), true
}

func (t *Tracer) update(before *unwind.Snapshot, signalled bool) {
	const (
		localBranch         = 128
		smallestSignalFrame = 256
		largestFrame        = 64 << 20
	)
	a, s := t.arch, &t.step
	sp, lastSP := s.Regs.Values[a.SP], before.Regs.Values[a.SP]
	pc := unwind.NewPC(a, s.PC, false)
	s.Entered, s.Returned = false, nil
	if signalled && lastSP-sp >= smallestSignalFrame {
		t.Memory.Forget(math.MaxUint64)
		t.calls++
		s.Callers = append(s.Callers, Caller{PC: unwind.NewPC(a, before.PC, false), Regs: before.Regs, call: t.calls})
		t.push(true)
		s.Entered = false
		return
	}
	if t.called(before) && (t.Local == nil || !t.Local(before.PC, s.PC)) {
		t.unwinding = false
		t.push(false)
		return
	}

	// A return goes to a caller's pc with that caller's sp. After a signal, the
	// handler's return and then sigreturn each do.
	for i := len(s.Callers) - 1; i >= 0; i-- {
		if c := &s.Callers[i]; c.PC.Addr == pc.Addr && (c.Regs.Values[a.SP] == sp || c.chained && (i == len(s.Callers)-1 || c.Regs.Values[a.FP] == s.Regs.Values[a.FP])) {
			s.Returned, s.Escaped = new(*c), s.Escaped || i < len(s.Callers)-1
			s.Callers, t.unwinding = s.Callers[:i], false
			return
		}
	}
	if sp-lastSP+largestFrame > 2*largestFrame {
		// It has switched to a stack whose callers were never seen.
		s.Callers, s.FromRoot, s.Escaped = s.Callers[:0], false, true
	}
	jumped := s.PC-before.PC+localBranch > 2*localBranch
	for n := len(s.Callers); n > 0 && s.Callers[n-1].PC.Returning; n-- {
		callerSP := s.Callers[n-1].Regs.Values[a.SP]
		if s.Callers[n-1].chained {
			callerSP = max(callerSP, s.Callers[n-1].Regs.Values[a.FP]-uint64(a.WordSize))
		}
		if callerSP > sp || callerSP == sp && (!t.unwinding || !jumped) {
			break
		}
		s.Callers, t.unwinding, s.Escaped = s.Callers[:n-1], true, true
	}
	t.unwinding = t.unwinding && !jumped
}

// called reports whether the last instruction was a call: it went elsewhere,
// and left the address that follows it where return addresses go.
func (t *Tracer) called(before *unwind.Snapshot) bool {
	a, s := t.arch, &t.step
	sp := s.Regs.Values[a.SP]
	if !a.HasLink {
		if sp != before.Regs.Values[a.SP]-8 {
			return false
		}
		pushed := stopped.Word(a, t.Memory, sp)
		return pushed-before.PC-1 < 15 && pushed != s.PC && s.PC-before.PC > pushed-before.PC
	}
	link := s.Regs.Values[a.Link]
	size := link - before.PC
	switch {
	case link == s.PC || s.PC == before.PC+2:
		return false
	case a.Family == arch.FamilyMIPS64:
		// The stub of a lazy symbol "calls" the dynamic linker, but has moved
		// the true return address to t3, which is where that will return.
		const moveT3RA = 0x03e07825
		return size == 4 && t.instruction(link-12)&^8 != moveT3RA // the last step was the delay slot
	case size == 4 && before.PC&a.ThumbBit != 0:
		// It may be an old return address, two short instructions on.
		return uint16(t.instruction(before.PC&^1)) >= 0xe800
	}
	return size == 4 || size == 2
}

func (t *Tracer) instruction(addr uint64) uint32 {
	word, known := t.text[addr]
	if !known {
		r := wire.At(make([]byte, 4), 0, t.arch.BigEndian)
		t.stepper.Read(addr, r.Data)
		word = r.U32()
		t.text[addr] = word
	}
	return word
}
