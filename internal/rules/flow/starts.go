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
		if s.try(e, pc, exit, false, true) {
			return s
		}
		if body := e.bodyState(); bounds.End != 0 {
			s.entryKnown, s.keepsFramePointer = true, body != nil && e.hasFramePointer(body)
		}
	}
	const patience = 16
	var chosen *entryAnalysis
	misses := 0
	for i, start := range z.prologuesNear(pc, bounds) {
		e := z.analyzeFrom(start, bounds)
		if chosen != nil && !e.leadsTo(chosen.first) {
			if misses++; misses == 4 {
				break
			}
			continue
		}
		if s.try(e, pc, exit, true, i == 1) {
			chosen = e
		}
		// Without a return to prove it, what looks like a prologue on x86-64
		// may only be pushing arguments, so look further.
		if i >= patience || s.found && (s.proven || z.arch.HasLink) {
			break
		}
	}
	return s
}

// leadsTo reports whether the code at addr is a part of this function, as opposed
// to the next one after a call that never returns.
func (e *entryAnalysis) leadsTo(addr uint64) bool {
	if e.before[addr] == nil || addr%functionAlignment != 0 {
		return e.before[addr] != nil
	}
	for from := addr - functionAlignment + 1; from <= addr; from++ {
		if e.during[from] != nil && e.skipPadding(from) == addr {
			return false
		}
	}
	return true
}

func (z *Analyzer) skipPadding(addr uint64) uint64 {
	const longest = 8
	for range longest {
		in := z.decode(addr)
		if !in.Padding {
			break
		}
		addr += uint64(in.Size)
	}
	return addr
}

// try takes what an analysis says about pc, and reports whether that settles it.
func (s *entrySearch) try(e *entryAnalysis, pc unwind.PC, exit *exitSearch, guessed, isNearest bool) bool {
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
	isCase := isNearest && (exit.framed || exit.nextFramed)
	inside := !guessed && e.bounds.End != 0 || e.body != nil && e.first <= pc.Lookup() && (pc.Lookup() <= e.last || isCase)
	for _, addr := range exit.reached {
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
			for _, start := range slices.Backward(z.prologuesIn(from, at+ahead)) {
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

// prologuesIn sweeps a block at a time, and keeps what it finds in each.
func (z *Analyzer) prologuesIn(from, to uint64) (starts []uint64) {
	const blockSize, runUp = 512, 64
	thumb := from & z.arch.ThumbBit
	for block := from&^(blockSize-1) | thumb; block < to; block += blockSize {
		found, known := z.swept[block]
		if !known {
			found = slices.DeleteFunc(z.prologues(block-min(runUp, block-thumb), block+blockSize+runUp), func(start uint64) bool { return start-block >= blockSize })
			z.swept[block] = found
		}
		for _, start := range found {
			if from <= start && start < to {
				starts = append(starts, start)
			}
		}
	}
	return starts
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
			// A literal that reads as a push must not hide the prologue after it.
			lowered = lowers && !z.seemsData(addr&^2)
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
