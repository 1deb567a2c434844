package flow

import (
	"slices"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/unwind"
)

// An entrySearch looks for an entry from which a pc can be reached.
type entrySearch struct {
	rule  unwind.Rule
	found bool
	// proven is set if the function gives back the stack as it found it.
	proven bool
	// reached is set if the pc was reached, even if that gave no rule.
	reached bool
	// body is a guess for a pc that lies in a function but was not reached.
	body    unwind.Rule
	hasBody bool

	entryKnown, keepsFramePointer bool
}

func (z *Analyzer) searchEntry(pc unwind.PC, exit *exitSearch) entrySearch {
	var s entrySearch
	bounds, known := z.binary.Function(pc.Lookup())
	if known && bounds.Called {
		e := z.analyzeFrom(bounds.Start|pc.Value()&z.arch.ThumbBit, bounds)
		if s.try(e, pc, exit, false) {
			return s
		}
		if body := e.bodyState(); bounds.End != 0 {
			s.entryKnown, s.keepsFramePointer = true, body != nil && e.hasFramePointer(body)
		}
	}
	const patience = 16
	for i, start := range z.prologuesNear(pc, bounds) {
		if i == patience || s.try(z.analyzeFrom(start, bounds), pc, exit, true) {
			break
		}
	}
	return s
}

// try takes what an analysis says about pc, and reports whether that settles it.
func (s *entrySearch) try(e *entryAnalysis, pc unwind.PC, exit *exitSearch, guessed bool) bool {
	// With no return to prove a guessed entry, it must at least keep to the ABI.
	if e.broken || guessed && e.returns == 0 && e.misaligned {
		return false
	}
	if m := e.stateAt(pc); m != nil {
		s.rule, s.found = e.ruleOf(m)
		s.rule.Guess = guessed && e.returns == 0
		s.proven = e.returns > 0
		s.reached = s.reached || !guessed || e.returns > 0
		return s.found
	}
	inside := !guessed && e.bounds.End != 0 || e.body != nil && e.first <= pc.Lookup() && pc.Lookup() <= e.last
	for addr := range exit.visited {
		inside = inside || e.body != nil && e.before[addr] != nil
	}
	if body := e.bodyState(); inside && !s.hasBody && !exit.raised && body != nil && (e.body == nil || !exit.looksFrameless || e.body.regs[e.arch.SP] != e.entrySP()) {
		s.body, s.hasBody = e.ruleOf(body)
		s.body.Guess = true
	}
	return false
}

// prologuesNear yields, with a count, the places near pc where a frame starts to
// be built: those before it, nearest first, and then a few after it. Code that
// is shrink-wrapped needs no more, as nothing before its prologue moves sp.
func (z *Analyzer) prologuesNear(pc unwind.PC, bounds Function) func(yield func(int, uint64) bool) {
	const ahead = 512
	return func(yield func(int, uint64) bool) {
		count, at := 0, pc.Value()
		var later []uint64
		for _, reach := range []uint64{512, 8 << 10, 128 << 10} {
			from := pc.Value() - min(reach, (pc.Addr-bounds.Start)&^(z.set.Alignment-1))
			for _, start := range slices.Backward(z.prologues(from, at+ahead)) {
				if start > pc.Value() {
					later = append(later, start)
				} else if start <= at {
					if count++; !yield(count, start) {
						return
					}
					at = start - 1
				}
			}
			for _, start := range slices.Backward(later) {
				if !yield(0, start) {
					return
				}
			}
			if later = nil; pc.Value()-from < reach {
				return
			}
		}
	}
}

// prologues sweeps a range for the first instruction that lowers sp in each run
// without a branch. Where instructions vary in size, a sweep soon finds its step.
func (z *Analyzer) prologues(from, to uint64) (starts []uint64) {
	// A large frame's size is built in a register first.
	const longestBuild = 6
	var run []uint64
	lowered := false
	for addr := from; addr < to; {
		in := z.decode(addr)
		run = append(run, addr)
		for _, op := range in.Ops {
			if op.Dst != z.arch.SP || op.Kind == isa.Store {
				continue
			}
			start, lowers := addr, op.A == z.arch.SP && op.Kind == isa.AddImm && op.Imm < 0
			for back := 2; (op.Kind == isa.SubReg || op.Kind == isa.AddReg) && !lowers && back <= min(longestBuild, len(run)); back++ {
				start, lowers = run[len(run)-back], z.lowersSP(run[len(run)-back:])
			}
			if lowers && !lowered {
				starts = append(starts, start)
			}
			lowered = lowers
		}
		if in.Flow != isa.Next {
			lowered, run = false, run[:0]
		}
		addr += max(uint64(in.Size), z.set.Alignment)
	}
	return starts
}

func (z *Analyzer) lowersSP(addrs []uint64) bool {
	m := newMachine()
	for _, addr := range addrs {
		m.run(z.arch, z.decode(addr).Ops)
	}
	sp := m.regs[z.arch.SP]
	return sp.kind == initial && sp.offset < 0
}
