package flow

import (
	"cmp"
	"slices"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/unwind"
)

// An entryAnalysis holds what is true at each instruction of a function, on
// every path from its entry.
type entryAnalysis struct {
	*Analyzer
	bounds Function

	before map[uint64]*machine
	// during holds the state in each call, by return address.
	during map[uint64]*machine
	// body is the state in the code that only a jump table or an exception
	// leads to, if there can be any.
	body *machine
	// returns counts the returns that leave the stack as it was found, and
	// broken is set if one does not: the analysis then did not start at an entry.
	returns  int
	broken   bool
	hadFrame bool
	// misaligned is set if a call is made with an sp that the ABI forbids.
	misaligned bool
	// first is the entry, and last the highest address reached.
	first, last uint64

	jumpedTo map[uint64]bool
	// padded are the return addresses at which padding starts.
	padded []uint64

	work []uint64
	// afterCalls waits until all else is done. If such an edge then disagrees
	// with what is known of its target, the call never returns.
	afterCalls []uint64
}

// functionAlignment is what optimising compilers pad a function's start to.
const functionAlignment = 16

func (z *Analyzer) analyzeFrom(start uint64, bounds Function) *entryAnalysis {
	if e := z.entered[start]; e != nil && e.bounds == bounds {
		return e
	}
	if z.states > maxSteps {
		clear(z.entered)
		z.states = 0
	}
	e := z.analyze(start, bounds, nil)
	// Padding after a call leads to a loop, or else to the next function.
	ends := slices.DeleteFunc(e.padded, func(addr uint64) bool { return e.jumpedTo[z.skipPadding(addr)] })
	if len(ends) > 0 && bounds.End == 0 {
		e = z.analyze(start, bounds, ends)
	}
	z.entered[start], z.states = e, z.states+len(e.before)
	return e
}

// analyze does not go on from the calls that return to ends.
func (z *Analyzer) analyze(start uint64, bounds Function, ends []uint64) *entryAnalysis {
	e := &entryAnalysis{
		Analyzer: z, bounds: bounds, first: start,
		before: map[uint64]*machine{}, during: map[uint64]*machine{}, jumpedTo: map[uint64]bool{},
	}
	e.reach(start, newMachine())
	for steps := 0; len(e.work)+len(e.afterCalls) > 0; steps++ {
		if n := len(e.work); steps > 4*maxSteps || len(e.before) > maxSteps {
			e.broken = true
			break
		} else if n > 0 {
			addr := e.work[n-1]
			e.work = e.work[:n-1]
			e.step(addr, *e.before[addr], 0)
			continue
		}
		addr := e.afterCalls[0]
		e.afterCalls = e.afterCalls[1:]
		if m := e.during[addr]; !e.contradicts(addr, m) && !slices.Contains(ends, addr) {
			if after := z.skipPadding(addr); after != addr && after%functionAlignment == 0 {
				e.padded = append(e.padded, addr)
			}
			e.reach(addr, m)
		}
	}
	return e
}

// contradicts reports whether the code at addr, past any padding, is known to
// have another frame than m.
func (e *entryAnalysis) contradicts(addr uint64, m *machine) bool {
	known := cmp.Or(e.before[addr], e.before[e.skipPadding(addr)])
	if known == nil {
		return false
	}
	sp, other := m.regs[e.arch.SP], known.regs[e.arch.SP]
	return sp.kind == initial && other.kind == initial && sp != other && !e.hasFramePointer(m)
}

func (e *entryAnalysis) hasFramePointer(m *machine) bool {
	for reg := range e.arch.CalleeSaved.All() {
		if v := m.regs[reg]; isFramePointer(e.arch, reg) && v.kind == initial && v.base == e.arch.SP {
			return true
		}
	}
	return false
}

func (e *entryAnalysis) reach(addr uint64, m *machine) {
	if known := e.before[addr]; known == nil {
		e.before[addr] = new(*m)
	} else if !known.join(m) {
		return
	}
	e.work, e.last = append(e.work, addr), max(e.last, addr)
}

// step runs the instruction at addr. Through a run of instructions that depend
// on one condition, it goes on with each side apart; holds is that of this side.
func (e *entryAnalysis) step(addr uint64, m machine, holds uint8) {
	a, in := e.arch, e.decode(addr)
	next := addr + uint64(in.Size)
	proceed := func(m *machine, holds uint8) {
		if holds == 0 || e.decode(next).Predicate|1 != holds|1 {
			e.reach(next, m)
			return
		}
		if known := e.before[next]; known == nil {
			e.before[next] = new(*m)
		} else {
			known.join(m)
		}
		e.step(next, *m, holds)
	}
	if in.Predicate != 0 && holds != in.Predicate {
		if proceed(&m, in.Predicate^1); holds == in.Predicate^1 {
			return
		}
	}
	m.run(a, in.Ops)
	if in.Conditional && in.Predicate == 0 {
		e.reach(next, &m)
	}

	switch in.Flow {
	case isa.Next, isa.Syscall:
		proceed(&m, in.Predicate)
	case isa.Call:
		e.call(in, next, &m)
	case isa.Jump:
		if !e.leaves(in, addr, &m) {
			e.jumpedTo[in.To] = true
			e.reach(in.To, &m)
		} else if m.regs[a.SP] == e.entrySP() && e.hadFrame {
			e.returns++
		}
	case isa.Return:
		if sp := m.regs[a.SP]; sp.kind == initial {
			e.returns++
			e.broken = e.broken || sp != e.entrySP().plus(int64(e.pushedByCall()))
		}
	case isa.Indirect:
		for _, target := range in.Cases {
			e.reach(target, &m)
		}
		if len(in.Cases) == 0 && (e.body == nil || m.regs[a.SP] != e.entrySP()) {
			e.body = &m
		}
	case isa.TailCall, isa.Trap, isa.Invalid:
	}
	if (in.Flow == isa.TailCall || in.Flow == isa.Indirect) && m.regs[a.SP] == e.entrySP() && e.hadFrame {
		e.returns++
	}
	e.hadFrame = e.hadFrame || m.regs[a.SP] != e.entrySP()
}

func (e *entryAnalysis) entrySP() value { return value{kind: initial, base: e.arch.SP} }

func (e *entryAnalysis) pushedByCall() int32 {
	if e.arch.HasLink {
		return 0
	}
	return int32(e.arch.WordSize)
}

// leaves reports whether a jump is a tail call. One that keeps a frame goes to
// a cold part of the same function, however far that is.
func (e *entryAnalysis) leaves(in *isa.Insn, addr uint64, m *machine) bool {
	const near = 4096
	if e.binary.Callee(in).IsStub {
		return true
	}
	outside := in.To-addr+near > 2*near
	if e.bounds.End != 0 {
		outside = in.To < e.bounds.Start || in.To >= e.bounds.End
	}
	return outside && m.regs[e.arch.SP] == e.entrySP()
}

func (e *entryAnalysis) call(in *isa.Insn, next uint64, m *machine) {
	m.call(e.arch)
	if sp := m.regs[e.arch.SP]; !e.arch.HasLink && sp.kind == initial && (sp.offset-e.pushedByCall())%16 != 0 {
		e.misaligned = true
	}
	if e.during[next] = m; e.continuesAfter(in, next) {
		e.afterCalls = append(e.afterCalls, next)
	}
}

func (e *entryAnalysis) stateAt(pc unwind.PC) *machine {
	if pc.Returning {
		return e.during[pc.Value()]
	}
	return e.before[e.start(pc)]
}

// bodyState returns the state in the function's body, for code that was not reached.
func (e *entryAnalysis) bodyState() *machine {
	var body *machine
	if e.body != nil && e.body.regs[e.arch.SP] != e.entrySP() {
		body = new(*e.body)
	} else {
		for _, m := range e.during {
			if body == nil {
				body = new(*m)
			}
			body.join(m)
		}
	}
	if body != nil {
		body.call(e.arch)
	}
	return body
}

// ruleOf reads the rule off a state.
func (e *entryAnalysis) ruleOf(m *machine) (unwind.Rule, bool) {
	a := e.arch
	rule := unwind.Rule{Method: unwind.ByInstructions}
	isBase := func(v value) bool { return v.kind == initial && v.base == a.SP }
	base, ok := e.holder(m, a.SP, isBase)
	if !ok {
		return rule, false
	}
	rule.CFA = unwind.Loc{Kind: unwind.IsReg, Base: base, Offset: e.pushedByCall() - m.regs[base].offset}

	locate := func(reg arch.Reg, wanted value) unwind.Loc {
		if addr, ok := m.find(wanted); ok && addr.base == a.SP {
			return unwind.Loc{Kind: unwind.AtCFA, Offset: addr.offset - e.pushedByCall()}
		}
		if holder, ok := e.holder(m, reg, func(v value) bool { return v == wanted }); ok {
			return unwind.Loc{Kind: unwind.IsReg, Base: holder}
		}
		return unwind.Loc{Kind: unwind.Undefined}
	}
	switch sp := m.regs[a.SP]; {
	case a.HasLink:
		rule.PC = locate(a.Link, value{kind: initial, base: a.Link})
	case isBase(sp) && sp.offset > 0: // it has been popped
		rule.PC = locate(a.SP, value{kind: loaded, base: a.SP})
	default:
		rule.PC = unwind.Loc{Kind: unwind.AtCFA, Offset: -e.pushedByCall()}
	}
	for reg := range a.CalleeSaved.All() {
		if loc := locate(reg, value{kind: initial, base: reg}); loc != (unwind.Loc{Kind: unwind.IsReg, Base: reg}) {
			rule.SetReg(reg, loc)
		}
	}
	return rule, rule.PC.Kind != unwind.Undefined
}

// holder returns a register whose value matches. It prefers first, and then
// those that last longest.
func (e *entryAnalysis) holder(m *machine, first arch.Reg, matches func(value) bool) (arch.Reg, bool) {
	for _, regs := range []arch.RegSet{1 << first, 1 << e.arch.FP, e.arch.CalleeSaved, ^arch.RegSet(0)} {
		for reg := range regs.All() {
			if matches(m.regs[reg]) {
				return reg, true
			}
		}
	}
	return 0, false
}
