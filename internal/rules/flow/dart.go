package flow

import (
	"encoding/binary"
	"slices"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/unwind"
)

// DartStackARM64 is the stack pointer of Dart's code on arm64. Meanwhile sp is parked
// beyond the stack's limit, where a signal does no harm.
const DartStackARM64 arch.Reg = 15

// Dart returns the rule at a pc in the code of Dart's compilers.
//
// That keeps a chain of frame pointers, but not one link to a call. A leaf has none. A
// call of C adds a link, and a callback from C has three. So this runs forward to a
// return, and follows fp through each link that is undone on the way.
//
// suspends is set for a stub that undoes its caller's frame too, as await does.
func (z *Analyzer) Dart(pc unwind.PC, suspends bool) unwind.Rule {
	z.mu.Lock()
	defer z.mu.Unlock()
	s := dartSearch{Analyzer: z, pc: pc, dart: *z.arch, suspends: suspends, visited: map[uint64]bool{}}
	if s.dart.Family == arch.FamilyARM64 {
		s.dart.SP, s.dart.CalleeSaved = DartStackARM64, s.dart.CalleeSaved|1<<z.arch.SP
	}
	s.plain = FramePointer(z.arch, false)
	s.plain.Method, s.plain.Guess, s.plain.LosesSP = unwind.ByInstructions, false, false
	s.rule = s.plain

	first := dartPath{machine: *newMachine(), addr: pc.Value()}
	first.function, _ = z.binary.Function(pc.Lookup())
	if first.keepsAll = true; pc.Returning {
		s.call(&first)
	}
	s.waiting = append(s.waiting, first)
	for len(s.waiting) > 0 && !s.returned {
		p := s.waiting[len(s.waiting)-1]
		s.waiting = s.waiting[:len(s.waiting)-1]
		for more := true; more && len(s.visited) < maxSteps; {
			more = s.step(&p)
		}
	}
	if s.returned && s.rule == s.plain {
		s.rememberPlain()
	}
	return s.rule
}

type dartSearch struct {
	*Analyzer
	pc unwind.PC
	// dart is the architecture with Dart's stack pointer.
	dart     arch.Arch
	suspends bool

	// rule stays plain, one step along the chain, unless the code shows better.
	rule, plain       unwind.Rule
	returned, guessed bool
	visited           map[uint64]bool
	waiting           []dartPath
	// links are the saved frame pointers that paths go through. The nth is the base firstLink+n.
	links []value
	// inFrame are some instructions that the pc's own frame is the innermost at.
	inFrame []uint64
}

const firstLink, maxLinks = isa.RegCount, 64

type dartPath struct {
	machine
	addr     uint64
	function Function
	// popped are the registers that have been taken off the stack since the last jump.
	popped arch.RegSet
	// pushed are those that the path has put there.
	pushed arch.RegSet
	// doubtful is set after a call that came before any frame was built. If that never
	// returns, what follows is another function. built is set once one has been.
	doubtful, built bool
	// computed is set if the last instruction added two registers, as for a jump table.
	computed bool
	// suspended is the state before the latest frame was undone.
	suspended *machine
}

// rememberPlain lets later searches end early, as a function's exit may be far away.
func (s *dartSearch) rememberPlain() {
	if s.framed == nil || len(s.framed) > 8*maxSteps {
		s.framed = map[uint64]bool{}
	}
	for _, addr := range s.inFrame {
		s.framed[addr] = true
	}
}

func (s *dartSearch) holds(p *dartPath, addr uint64) bool {
	return len(s.binary.At(addr)) > 0 && (p.function.End == 0 || p.function.Start <= addr && addr < p.function.End)
}

func (s *dartSearch) keepsFP(p *dartPath) bool {
	return p.regs[s.dart.FP] == value{kind: initial, base: s.dart.FP}
}

func (s *dartSearch) call(p *dartPath) {
	p.call(&s.dart)
	p.doubtful, p.popped = p.doubtful || !p.built, 0
}

// step runs one instruction, and reports whether the path goes on.
func (s *dartSearch) step(p *dartPath) bool {
	if s.visited[p.addr] || !s.holds(p, p.addr) {
		return false
	}
	s.visited[p.addr] = true
	if s.keepsFP(p) && s.framed[p.addr] {
		s.rule, s.returned = s.plain, true
		return false
	}
	in := s.decode(p.addr)
	if s.keepsFP(p) && len(s.waiting) == 0 && len(s.inFrame) < 8 || p.addr == s.pc.Value() {
		s.inFrame = append(s.inFrame, p.addr)
	}
	p.addr += uint64(in.Size)
	if in.Predicate != 0 && in.Flow != isa.Jump {
		if in.Flow != isa.Return {
			return true // a call or a move that can be skipped changes no frame
		}
		s.waiting = append(s.waiting, *p)
	}
	computed := p.computed
	s.run(p, in.Ops)

	switch in.Flow {
	case isa.Next, isa.Syscall:
	case isa.Call:
		s.call(p)
	case isa.Return:
		s.leave(p, p.regs[isa.Target], p.regs[s.dart.SP], true)
		return false
	case isa.Jump:
		return s.jump(p, in)
	case isa.Indirect, isa.TailCall:
		if computed && s.keepsFP(p) || in.Conditional {
			return true // the cases follow, and have the same frame
		}
		s.tailCall(p, !s.keepsFP(p) && p.regs[s.dart.FP].kind == loaded)
		return false
	default:
		return false
	}
	return true
}

func (s *dartSearch) jump(p *dartPath, in *isa.Insn) bool {
	p.popped = 0
	taken := p
	if in.Conditional { // the usual way goes straight on
		s.waiting = append(s.waiting, *p)
		taken = &s.waiting[len(s.waiting)-1]
	} else if len(s.binary.At(in.To)) == 0 {
		s.tailCall(p, p.regs[s.dart.FP].kind == loaded)
		return false
	}
	// A stub that is jumped to may undo the frame, as at the end of an async function.
	if taken.addr = in.To; !s.holds(taken, in.To) {
		taken.function, _ = s.binary.Function(in.To)
	}
	return true
}

func (s *dartSearch) run(p *dartPath, ops []isa.Op) {
	a := &s.dart
	p.computed = false
	viaSP := slices.ContainsFunc(ops, func(op isa.Op) bool { return op.A == a.SP && op.Kind != isa.Clobber })
	for i, op := range ops {
		fp := p.regs[a.FP]
		if op.A == a.FP && fp.kind == loaded && fp.offset >= 0 && len(s.links) < maxLinks {
			p.regs[a.FP], s.links = value{initial, firstLink + arch.Reg(len(s.links)), 0}, append(s.links, fp)
		}
		if s.suspends && op.Dst == a.SP && op.A == a.FP && op.Kind == isa.AddImm {
			p.suspended = new(p.machine)
		}
		if op.Kind == isa.Store {
			if viaSP {
				p.pushed |= 1 << op.B
				s.push(p, p.regs[op.A].plus(op.Imm), p.regs[op.B])
			}
			continue
		}
		p.run(a, ops[i:i+1])
		switch {
		case op.Kind == isa.AddReg || op.Kind == isa.SubReg:
			p.computed = true
		case op.Kind == isa.Load && viaSP && op.Dst < arch.MaxRegs:
			p.popped |= 1 << op.Dst
		case op.Kind == isa.AddImm && op.Dst == a.FP && op.A == a.SP:
			s.build(p)
		case op.A == a.FP && op.Kind != isa.Clobber && s.keepsFP(p):
			s.guessed = true // only code that has a frame reads it, whatever jump comes next
		}
	}
}

func (s *dartSearch) onStack(base arch.Reg) bool {
	return base == s.dart.SP || base == s.arch.SP || base == s.dart.FP || base >= firstLink
}

// push keeps only what may be the caller's, as the machine has little room.
func (s *dartSearch) push(p *dartPath, addr, v value) {
	if addr.kind == initial && (v.kind >= initial && s.onStack(v.base) || v.kind == initial && v.offset == 0 && preserved(s.arch).Has(v.base)) {
		p.store(&s.dart, addr, v, &isa.Op{A: s.dart.SP})
	}
}

// build notes a new frame, in case that its function never returns.
func (s *dartSearch) build(p *dartPath) {
	if !p.built && !p.doubtful {
		word, fp := int64(s.dart.WordSize), p.regs[s.dart.FP]
		before := *p
		before.regs[s.dart.FP] = p.load(fp)
		s.leave(&before, p.load(fp.plus(word)), fp.plus(2*word), false)
	}
	p.built = true
}

func (s *dartSearch) tailCall(p *dartPath, sure bool) {
	switch sp, target := p.regs[s.dart.SP], p.regs[isa.Target]; {
	case !s.dart.HasLink:
		s.leave(p, p.load(sp), sp.plus(int64(s.dart.WordSize)), sure)
	case p.regs[s.dart.Link].kind == unknown && target.kind == initial: // it was kept there across a call
		s.leave(p, target, sp, true)
	default:
		s.leave(p, p.regs[s.dart.Link], sp, sure)
	}
}

// leave takes the return address, and the caller's sp, in terms of the state at the pc.
func (s *dartSearch) leave(p *dartPath, target, sp value, sure bool) {
	a, m := s.arch, &p.machine
	if p.suspended != nil && sure {
		m = p.suspended
		target, sp = m.regs[a.Link], m.regs[s.dart.SP]
	}
	frameless := sp.base == s.dart.SP || sp.base == a.SP
	if sp.kind != initial || !s.onStack(sp.base) || p.doubtful && (!sure || frameless && p.built) {
		return
	}
	if sure = sure && (!frameless || !p.doubtful); !sure && s.guessed {
		return
	}
	rule := s.plain
	rule.CFA, rule.Guess = s.address(&rule, sp), !sure
	locate := func(v value) unwind.Loc {
		switch {
		case v.kind == initial && v.base >= firstLink && v.offset == 0:
			v = s.links[v.base-firstLink]
		case v.kind == initial && v.offset == 0 && !s.onStack(v.base):
			return unwind.Loc{Kind: unwind.IsReg, Base: v.base}
		}
		switch {
		case v.kind != loaded || v.base == s.dart.SP && v.offset < 0:
		case v.base == sp.base:
			return unwind.Loc{Kind: unwind.AtCFA, Offset: v.offset - sp.offset}
		case v.base == a.SP:
			return unwind.Loc{Kind: unwind.AtReg, Base: a.SP, Offset: v.offset}
		}
		return unwind.Loc{Kind: unwind.Undefined}
	}
	if rule.PC = locate(target); rule.PC.Kind == unwind.Undefined {
		return
	}
	// Only the stubs that C calls keep any register for their caller.
	for reg := range (a.CalleeSaved&p.popped | 1<<a.FP).All() {
		if rule.SetReg(reg, locate(m.regs[reg])); m.regs[reg] == (value{kind: initial, base: reg}) {
			rule.SetReg(reg, unwind.Loc{})
		} else if reg != a.FP && p.pushed.Has(reg) { // its slot is still to be filled
			rule.SetReg(reg, unwind.Loc{Kind: unwind.Undefined})
		}
	}
	if rule.PC.Kind == unwind.IsReg {
		rule.SetReg(rule.PC.Base, unwind.Loc{})
	}
	s.rule, s.returned, s.guessed = rule, sure, true
}

// address returns the Loc of an address on the stack.
func (s *dartSearch) address(rule *unwind.Rule, v value) unwind.Loc {
	const deref, constant4, plus, register0 = 0x06, 0x0d, 0x22, 0x70 // DWARF's operations
	var program []byte
	for ; v.base >= firstLink; v = s.links[v.base-firstLink] {
		program = slices.Concat([]byte{deref, constant4}, binary.LittleEndian.AppendUint32(nil, uint32(v.offset)), []byte{plus}, program)
	}
	if v.base == s.dart.SP && s.pc.Returning {
		v.base = s.arch.SP // which is what the callee's rule has set
	}
	if program == nil {
		return unwind.Loc{Kind: unwind.IsReg, Base: v.base, Offset: v.offset}
	}
	start := binary.LittleEndian.AppendUint32([]byte{register0 + byte(v.base), 0, constant4}, uint32(v.offset))
	return rule.Expr(unwind.IsExpr, slices.Concat(start, []byte{plus}, program))
}
