package flow

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/unwind"
)

// An exitSearch looks for a path from a pc to a return. Compiled code has the
// same frame on every path through an instruction, so any one will do.
type exitSearch struct {
	*Analyzer

	rule unwind.Rule
	// found is set if there is a rule, and sure if no other could be better.
	found, sure bool
	// called is set if the rule's path goes through a call, and presumed if it
	// goes on from a computed jump.
	called, presumed bool
	// framed is set if the code needs a frame before it builds any: it makes a
	// call, or changes a callee-saved register.
	framed bool
	// nextFramed is set if the code after a computed jump does. No function starts
	// so, and the two are then cases of one, as in a threaded interpreter.
	nextFramed bool
	// looksFrameless is set if the code goes on as one would that has no frame.
	looksFrameless bool
	// allSaved is set if no part of the prologue can be still to come. On arm, none
	// follows a call.
	allSaved bool
	// raised is set if some path takes down a part of the frame.
	raised bool
	// calls is set if some path makes a call, and enters if one enters the kernel.
	calls, enters bool

	// visited holds sp as it was at each instruction that was reached.
	visited map[uint64]value
	// reached lists the instructions that surely follow the pc.
	reached []uint64
	// spVaries is set if a loop moves sp, so that no one path tells how far.
	spVaries bool
	// A path that goes on after a call waits, since the call may never return,
	// and what follows is then unrelated code.
	now, afterCalls []*path
}

// A path is a machine at an address.
type path struct {
	machine
	addr uint64
	// holds is the Predicate that was true for the last instruction, or zero.
	holds uint8
	// called is set after a call, and callSP is sp at the last one.
	called bool
	callSP value
	// presumed is set once the path has gone on from a computed jump, or into
	// what may be data.
	presumed bool
	// justRaised is set if the last change of sp was upward.
	justRaised bool
}

func (p *path) fork(addr uint64) *path {
	other := *p
	other.addr = addr
	return &other
}

func (z *Analyzer) searchExit(pc unwind.PC, steps int) *exitSearch {
	s := &exitSearch{Analyzer: z, framed: pc.Returning, visited: map[uint64]value{}}
	first := &path{machine: *newMachine(), addr: z.start(pc)}
	if pc.Returning {
		s.allSaved = z.arch.Family == arch.FamilyARM
		site, ok := z.set.CallBefore(z.binary, pc.Value())
		if !ok || !z.continuesAfter(z.decode(site.Start), pc.Value()) {
			return s
		}
		first.call(z.arch)
		first.presumed = z.seemsData(pc.Value())
		first.called, first.callSP = true, first.regs[z.arch.SP]
	}
	for s.now = append(s.now, first); len(s.now)+len(s.afterCalls) > 0 && !s.sure && steps > 0; {
		if len(s.now) == 0 {
			s.now, s.afterCalls = append(s.now, s.afterCalls[0]), s.afterCalls[1:]
		}
		p := s.now[len(s.now)-1]
		for s.now = s.now[:len(s.now)-1]; steps > 0 && s.step(p); {
			steps--
		}
	}
	// A wrapper of a system call that never returns, such as _exit, needs no frame.
	s.looksFrameless = s.looksFrameless || s.enters && !s.calls && !s.raised && !s.framed
	return s
}

// step runs one instruction, and reports whether the path goes on at once.
func (s *exitSearch) step(p *path) bool {
	a, in := s.arch, s.decode(p.addr)
	sp, next := p.regs[a.SP], p.addr+uint64(in.Size)
	// Where a condition is known, the two sides of it are different paths.
	key := p.addr
	if in.Predicate != 0 && p.holds|1 == in.Predicate|1 {
		key ^= uint64(p.holds) << 56
	}
	if earlier, again := s.visited[key]; again {
		s.spVaries = s.spVaries || !p.called && !p.presumed && earlier.base == sp.base && earlier != sp
		return false
	}
	if p.presumed && s.found {
		return false
	}
	s.visited[key] = sp
	if !p.presumed {
		s.reached = append(s.reached, p.addr)
	}

	conditional := in.Conditional
	if in.Predicate != 0 {
		if p.holds == in.Predicate^1 {
			p.addr = next
			return true
		}
		if p.holds != in.Predicate {
			skipped := p.fork(next)
			skipped.holds = in.Predicate ^ 1
			s.now = append(s.now, skipped)
		}
		conditional = false
	}
	if p.holds = in.Predicate; in.Flow != isa.Next {
		p.holds = 0
	}
	p.run(a, in.Ops)
	s.noteMove(p, sp)
	if conditional {
		s.now = append(s.now, p.fork(next))
	}

	switch in.Flow {
	case isa.Next:
		p.addr = next
		return true
	case isa.Syscall:
		p.addr, s.enters = next, true
		exits := p.regs[s.set.SyscallNumber] == value{kind: constant, offset: s.set.Exit}
		return !exits
	case isa.Call:
		s.calls = true
		if p.regs[a.SP] == (value{kind: initial, base: a.SP}) {
			s.noteFrame(p)
		}
		if s.continuesAfter(in, next) {
			p.call(a)
			p.addr, p.called, p.callSP = next, true, p.regs[a.SP]
			p.presumed = p.presumed || s.seemsData(next)
			s.afterCalls = append(s.afterCalls, p)
		}
	case isa.Jump:
		if !s.binary.Callee(in).IsStub {
			p.addr = in.To
			return true
		}
		s.tailCall(p, true)
	case isa.TailCall:
		s.tailCall(p, true)
	case isa.Return:
		s.arrive(p, p.regs[isa.Target], true)
	case isa.Indirect:
		s.indirect(p, in)
	case isa.Trap, isa.Invalid:
	}
	return false
}

// noteFrame records that a path needs a frame which it has not built.
func (s *exitSearch) noteFrame(p *path) {
	if p.presumed {
		s.nextFramed = true
	} else {
		s.framed = true
	}
}

func (s *exitSearch) noteMove(p *path, before value) {
	switch sp := p.regs[s.arch.SP]; {
	case sp == before:
	case p.presumed:
		p.justRaised = sp.base != before.base || sp.offset > before.offset
	case sp.base == before.base && sp.kind == initial && sp.offset < before.offset:
		// A prologue is still to come. On x86-64 it may be half done already.
		s.looksFrameless = s.looksFrameless || !p.called && !s.raised
		p.justRaised = false
	default:
		s.raised, p.justRaised = true, true
	}
}

// indirect follows a jump table that is in the code. Any other computed jump is
// a case, or else a tail call, of which an epilogue just before it is a sign.
func (s *exitSearch) indirect(p *path, in *isa.Insn) {
	for _, target := range in.Cases {
		if _, again := s.visited[target]; !again {
			s.now = append(s.now, p.fork(target))
		}
	}
	switch {
	case len(in.Cases) > 0:
	case p.justRaised:
		s.tailCall(p, false)
	default:
		for reg := range s.arch.CalleeSaved.All() {
			if p.count == 0 && p.regs[reg] != (value{kind: initial, base: reg}) {
				s.noteFrame(p)
			}
		}
		s.looksFrameless = s.looksFrameless || !p.called && !s.raised && !p.presumed && !s.framed
		// What follows the jump is most likely a case, which has the same frame.
		// After a frameless tail call it is a function, which has none either.
		p.addr, p.presumed = p.addr+uint64(in.Size), true
		s.afterCalls = append(s.afterCalls, p)
	}
}

// tailCall ends a path as the callee will, by returning in its stead.
func (s *exitSearch) tailCall(p *path, sure bool) {
	a := s.arch
	target := p.regs[a.Link]
	if !a.HasLink {
		target = p.load(p.regs[a.SP])
		p.regs[a.SP] = p.regs[a.SP].plus(int64(a.WordSize))
	}
	s.arrive(p, target, sure)
}

// arrive reads the rule off a path that has returned to target.
func (s *exitSearch) arrive(p *path, target value, sure bool) {
	a := s.arch
	cfa := p.regs[a.SP]
	if cfa.kind != initial || cfa.base == a.SP && (cfa.offset < 0 || s.spVaries) || s.found && (!sure || p.presumed) {
		return
	}
	rule := unwind.Rule{Method: unwind.ByInstructions, CFA: unwind.Loc{Kind: unwind.IsReg, Base: cfa.base, Offset: cfa.offset}}
	// Once fp is set, a prologue may go on to save through sp what the epilogue
	// restores through fp. Nothing here says that the two are the same slot, so
	// it would seem to have been saved already.
	unsaved := func(reg arch.Reg, v value) bool {
		return v.kind == loaded && !s.allSaved && (v.base != a.SP && p.savedBySP.Has(reg) || p.savedBlindly.Has(reg))
	}
	if rule.PC = s.locate(target, cfa); rule.PC.Kind == unwind.Undefined || a.HasLink && unsaved(a.Link, target) {
		return
	}
	for reg := range a.CalleeSaved.All() {
		if v := p.regs[reg]; v != (value{kind: initial, base: reg}) {
			loc := s.locate(v, cfa)
			if unsaved(reg, v) {
				loc = unwind.Loc{Kind: unwind.Undefined}
			}
			if loc.Kind != unwind.AtCFA && p.presumed {
				return // it has run into another function
			}
			rule.SetReg(reg, loc)
			sure = sure && loc.Kind != unwind.Undefined
		}
	}
	// Calls are made with an aligned stack. If this one was not, it probably
	// never returns, and the path has run on into the next function.
	if p.called && !a.HasLink && p.callSP.base == cfa.base && (cfa.offset-p.callSP.offset)%16 != 0 {
		sure = false
	}
	if sure = sure && !p.presumed; sure || !s.found {
		s.presumed = p.presumed
		rule.Guess = !sure
		s.rule, s.found, s.sure, s.called = rule, true, sure, p.called
	}
}

// locate turns a value at the return into a place at the pc.
func (s *exitSearch) locate(v, cfa value) unwind.Loc {
	a, undefined := s.arch, unwind.Loc{Kind: unwind.Undefined}
	switch {
	case v.kind == initial && v.offset == 0 && v.base != a.SP:
		return unwind.Loc{Kind: unwind.IsReg, Base: v.base}
	case v.kind != loaded:
		return undefined
	case v.base != cfa.base:
		if v.base != a.SP && !isFramePointer(a, v.base) {
			return undefined
		}
		return unwind.Loc{Kind: unwind.AtReg, Base: v.base, Offset: v.offset}
	case v.offset >= cfa.offset:
		return undefined
	}
	return unwind.Loc{Kind: unwind.AtCFA, Offset: v.offset - cfa.offset}
}
