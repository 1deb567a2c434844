package flow

import (
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/unwind"
)

// A Frameless is the way out of code that has no frame at some pc.
type Frameless struct {
	unwind.Rule
	// BuildsCaller is set in a helper that has yet to build its caller's frame. The Rule
	// then leaves sp as at the caller's first instruction.
	BuildsCaller bool
}

// Frameless is for a JIT's code, which keeps a chain of frame pointers and no other
// register, but has no frame in prologues, epilogues and quick stubs. It returns nil
// unless fp is the caller's at pc.
//
// It runs forward, for some steps at most, to whatever comes first of building a frame, leaving one, and
// returning. A computed jump may be a tail call or a case, so that gives a Guess.
func (z *Analyzer) Frameless(pc unwind.PC, mostSteps int) *Frameless {
	z.mu.Lock()
	defer z.mu.Unlock()
	s := framelessSearch{Analyzer: z, visited: map[uint64]bool{}}
	first := &path{machine: *newMachine(), addr: z.start(pc)}
	first.keepsAll = true
	s.now = append(s.now, first)
	for steps := mostSteps; len(s.now)+len(s.afterCalls) > 0 && !s.sure && steps > 0; {
		if len(s.now) == 0 {
			s.now, s.afterCalls = append(s.now, s.afterCalls[0]), s.afterCalls[1:]
		}
		p := s.now[len(s.now)-1]
		for s.now = s.now[:len(s.now)-1]; steps > 0 && s.step(p); {
			steps--
		}
	}
	if s.found != nil {
		s.found.Guess = !s.sure
	}
	return s.found
}

type framelessSearch struct {
	*Analyzer
	found           *Frameless
	sure            bool
	visited         map[uint64]bool
	now, afterCalls []*path
}

// elsewhere is the offset that stands for an sp whose true one is not known.
const elsewhere = -1 << 28

// step runs one instruction, and reports whether the path goes on at once.
func (s *framelessSearch) step(p *path) bool {
	a, in := s.arch, s.decode(p.addr)
	next, word := p.addr+uint64(in.Size), int64(a.WordSize)
	if s.visited[p.addr] {
		return false
	}
	s.visited[p.addr] = true
	if in.Predicate != 0 {
		s.now = append(s.now, p.fork(next))
	}
	if p.run(a, in.Ops); p.regs[a.SP].kind != initial {
		p.regs[a.SP], p.count = value{initial, a.SP, elsewhere}, 0
	}
	switch fp := p.regs[a.FP]; {
	case fp.kind == initial && fp.base == a.SP:
		s.arrive(p.load(fp.plus(word)), fp.plus(2*word), true)
		s.noteBuilder(p, next)
		return false
	case fp != value{kind: initial, base: a.FP}:
		s.found, s.sure = nil, true
		return false
	case in.Conditional && in.Flow == isa.Jump && len(s.binary.At(in.To)) > 0: // the usual way goes straight on
		s.now, p.addr = append(s.now, p.fork(in.To)), next
		return true
	case in.Conditional && in.Predicate == 0:
		s.now = append(s.now, p.fork(next))
	}

	sp := p.regs[a.SP]
	switch p.addr = next; {
	case in.Flow == isa.Next || in.Flow == isa.Syscall:
		return true
	case in.Flow == isa.Jump && len(s.binary.At(in.To)) > 0:
		p.addr = in.To
		return true
	case in.Flow == isa.Call:
		p.call(a)
		s.afterCalls = append(s.afterCalls, p)
	case in.Flow == isa.Return:
		s.arrive(p.regs[isa.Target], sp, true)
	case in.Flow == isa.Trap || in.Flow == isa.Invalid:
	case a.HasLink:
		s.arrive(p.regs[a.Link], sp, false)
	default:
		s.arrive(p.load(sp), sp.plus(word), false)
	}
	return false
}

// noteBuilder looks whether a path that has just built a frame returns with it standing.
func (s *framelessSearch) noteBuilder(p *path, addr uint64) {
	const longest = 24
	a := s.arch
	frame := p.regs[a.FP]
	for range longest {
		in := s.decode(addr)
		if p.run(a, in.Ops); p.regs[a.FP] != frame || in.Flow != isa.Next && in.Flow != isa.Return && !in.Conditional {
			return
		}
		if in.Flow == isa.Return {
			if s.arrive(p.regs[isa.Target], frame.plus(int64(a.WordSize)), true); s.found != nil {
				s.found.BuildsCaller = true
			}
			return
		}
		addr += uint64(in.Size)
	}
}

// arrive takes the return address, and the caller's sp, in terms of the state at the pc.
func (s *framelessSearch) arrive(target, sp value, sure bool) {
	a := s.arch
	rule := FramePointer(a, false)
	rule.Method, rule.LosesSP, rule.CFA = unwind.ByInstructions, false, unwind.Loc{Kind: unwind.IsReg, Base: a.SP}
	rule.SetReg(a.FP, unwind.Loc{})
	switch {
	case s.found != nil && !sure:
		return
	case target.kind == initial && target.offset == 0 && target.base != a.SP:
		if rule.PC = (unwind.Loc{Kind: unwind.IsReg, Base: target.base}); sp.kind == initial && sp.base == a.SP {
			rule.CFA.Offset = max(0, sp.offset)
		}
	case target.kind == loaded && target.base == a.SP && target.offset >= 0:
		// Its arguments are the caller's to describe, even if the callee removes them.
		rule.CFA.Offset, rule.PC = target.offset+int32(a.WordSize), unwind.Loc{Kind: unwind.AtCFA, Offset: -int32(a.WordSize)}
	default:
		return
	}
	s.found, s.sure = &Frameless{Rule: rule}, sure
}
