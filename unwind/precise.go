package unwind

import (
	"math/bits"

	"github.com/unspool/unspool/arch"
)

// A Frame is one function activation, as the precise gear sees it.
type Frame struct {
	PC     PC
	Site   Site
	Method Method // how this frame was found
	// Regs are the frame's registers. Past a call, only sp and the
	// callee-saved ones are known.
	Regs Registers
	// Saved are the registers whose values a younger frame put in memory, and
	// SavedAt holds their addresses. The others are still in the processor.
	Saved   arch.RegSet
	SavedAt [arch.MaxRegs]uint64
}

// maxDescents bounds signal frames and switches of stacks. They alone may lead to
// a lower address, so they alone could make a cycle.
const maxDescents = 16 << 10

// preciseWalk is the state of Frames. It lives in the Walker so that a walk
// does not allocate.
type preciseWalk struct {
	arch   *arch.Arch
	word   wordFormat
	memory reader
	frame  Frame
	rule   *Rule
	cfa    uint64
	// usable is frame.Regs.Known plus the scratch registers that no rule has
	// changed. Hand-written assembly keeps its CFA in one across calls to
	// helpers that it knows to leave it alone.
	usable arch.RegSet
	// pending holds the caller's values until all have been computed.
	pending [arch.MaxRegs]located

	transition Transition
}

// located is a value and, if inMemory is set, the address that it came from.
type located struct {
	value, addr uint64
	inMemory    bool
	stop        Stop
}

// Frames walks s in the precise gear and calls visit for each frame, innermost
// first. The Frame is valid only during the call, and visit must not use w.
// Frames returns why the walk ended, or Unstopped if visit returned false.
func (w *Walker) Frames(s *Snapshot, code Code, visit func(*Frame) bool) Stop {
	p := &w.precise
	p.arch, p.word, p.memory, p.usable = w.arch, w.word, reader{memory: s.Memory}, s.Regs.Known
	frame := &p.frame
	frame.PC, frame.Method, frame.Regs, frame.Saved = NewPC(w.arch, s.PC, s.Returning), ByRegisters, s.Regs, 0
	t := &p.transition
	*t = Transition{Snapshot: s, Frame: frame, Passed: t.Passed[:0], walk: p}

	w.cache.trim()
	epoch, descents, id := code.Epoch(), 0, uint32(0)
	for range MaxDepth {
		var rule *Rule
		if id = w.cache.next(id, code, frame.PC.Value(), cacheTag(epoch, frame.PC.Returning)); id != 0 {
			if frame.Site, rule = w.cache.entries[id].site, w.cache.rules[id]; rule.Varies {
				rule = p.identify(code, rule)
			}
		}
		if rule == nil {
			// The last rule has led nowhere. A Rescuer's own caller gets no second try.
			if len(t.Passed) == 0 || frame.Method == ByRuntime || !p.rescue(code, NoCode) {
				return NoCode
			}
			continue
		}
		if !visit(frame) {
			return Unstopped
		}
		if rule.End == Root {
			return Root
		}
		t.Passed = append(t.Passed, frame.PC)
		stop := p.leave(code, rule)
		if (stop != Unstopped || rule.Guess) && p.rescue(code, stop) {
			descents++
		} else if stop != Unstopped {
			return stop
		}
		if rule.Interrupts || rule.Switches {
			descents++
		}
		if descents > maxDescents {
			return NoProgress
		}
	}
	return TooDeep
}

// leave is step, with the help and the checks that a rule calls for.
func (p *preciseWalk) leave(code Code, rule *Rule) Stop {
	if rule.End != Unstopped {
		return rule.End
	}
	stop := StackSwitch
	if !rule.Switches {
		stop = p.step(rule)
	}
	if rule.Switches || stop == LostRegister && !rule.Guess {
		stop = p.resume(code, rule, stop)
	}
	if !rule.Guess || stop == Unstopped && code.FollowsCall(p.frame.PC) || stop == NotCaptured && rule.Method != ByFramePointer {
		return stop
	}
	return NoRule
}

// step turns p.frame into its caller.
func (p *preciseWalk) step(rule *Rule) Stop {
	a, frame := p.arch, &p.frame
	sp := frame.Regs.Values[a.SP] // a lower bound, if it is not known
	p.rule = rule
	cfa := p.locate(rule.CFA, false)
	if cfa.stop == LostRegister && frame.Method == ByFramePointer {
		cfa = p.cfaFromFramePointer()
	}
	if cfa.stop != Unstopped {
		return cfa.stop
	}
	if rule.Guess && rule.Method == ByFramePointer && a.MaxGuessedFrame != 0 && cfa.value-sp > a.MaxGuessedFrame {
		return NoRule
	}
	p.cfa = cfa.value

	callerSP := cfa
	if rule.changed.Has(a.SP) {
		if callerSP = p.locate(rule.regs[a.SP], true); callerSP.stop != Unstopped {
			return callerSP.stop
		}
	}
	// A function that has made a call owns some stack, unless it keeps its return
	// address in a register, which can then serve only once.
	inRegister := rule.PC.Kind == IsReg && !rule.changed.Has(rule.PC.Base)
	if !rule.Interrupts && (callerSP.value < sp || callerSP.value == sp && frame.PC.Returning && !inRegister) {
		return NoProgress
	}
	pc := p.locate(rule.PC, true)
	if pc.stop != Unstopped {
		if pc.stop == NotCaptured && frame.Method == BySignalFrame && p.elsewhere(sp) {
			return StackSwitch
		}
		return pc.stop
	}

	p.restore(rule.changed &^ (1 << a.SP))
	frame.Regs.Set(a.SP, callerSP.value)
	frame.Saved &^= 1 << a.SP
	if p.usable |= 1 << a.SP; inRegister {
		p.usable &^= 1 << rule.PC.Base
	}
	if rule.LosesSP {
		frame.Regs.Known &^= 1 << a.SP
		p.usable &^= 1 << a.SP
	}
	frame.PC = NewPC(a, pc.value, !rule.Interrupts)
	frame.Method = rule.Method
	return Unstopped
}

// cfaFromFramePointer serves a frame whose sp was lost. If its rule saves fp and
// the return address as a pair, the chain that led here points at that pair.
func (p *preciseWalk) cfaFromFramePointer() located {
	fp := p.arch.FP
	if p.frame.PC.Thumb {
		fp = arch.ThumbFP
	}
	pair := p.rule.regs[fp]
	if pair.Kind != AtCFA || p.rule.PC != (Loc{Kind: AtCFA, Offset: pair.Offset + int32(p.arch.WordSize)}) {
		return located{stop: LostRegister}
	}
	return p.locate(Loc{Kind: IsReg, Base: fp, Offset: -pair.Offset}, false)
}

// elsewhere reports whether sp is too far from the memory in use to be on the
// same stack, as when a signal handler runs on an alternate one.
func (p *preciseWalk) elsewhere(sp uint64) bool {
	const largestSignalFrame = 16 << 10 // with AMX state, x86-64's is 12 KB
	window := p.memory.window
	return sp-window.addr > window.starts+largestSignalFrame
}

// restore gives the frame its caller's values of the changed registers.
func (p *preciseWalk) restore(changed arch.RegSet) {
	frame := &p.frame
	for rest := changed; rest != 0; rest &= rest - 1 {
		reg := bits.TrailingZeros32(uint32(rest)) % arch.MaxRegs
		loc, to := p.rule.regs[reg], &p.pending[reg]
		if loc.Kind == AtCFA { // nearly always, so spare it the general case
			addr := p.cfa + uint64(loc.Offset)
			if p.memory.window.holds(addr) {
				to.value, to.addr, to.inMemory, to.stop = p.word.decode(p.memory.window.raw(addr)), addr, true, Unstopped
				continue
			}
		}
		*to = p.locate(loc, true)
	}
	var known, saved arch.RegSet
	for rest := changed; rest != 0; rest &= rest - 1 {
		reg := bits.TrailingZeros32(uint32(rest)) % arch.MaxRegs
		from := &p.pending[reg]
		frame.Regs.Values[reg], frame.SavedAt[reg] = from.value, from.addr
		if from.stop == Unstopped {
			known |= 1 << reg
		}
		if from.inMemory {
			saved |= 1 << reg
		}
	}
	preserved := p.arch.CalleeSaved &^ changed
	frame.Regs.Known = frame.Regs.Known&preserved | known
	frame.Saved = frame.Saved&preserved | saved
	p.usable = p.usable&^changed | known
	if p.arch.HasLink && !known.Has(p.arch.Link) {
		p.usable &^= 1 << p.arch.Link // the call overwrote it
	}
}

// locate evaluates loc in the current frame. The address of a value is known
// even if the memory there was not captured.
func (p *preciseWalk) locate(loc Loc, haveCFA bool) located {
	var value uint64
	switch {
	case (loc.Kind == AtCFA || loc.Kind == IsCFA) && haveCFA:
		value = p.cfa + uint64(loc.Offset)
	case (loc.Kind == AtReg || loc.Kind == IsReg) && p.usable.Has(loc.Base):
		value = p.frame.Regs.Values[loc.Base] + uint64(loc.Offset)
		if loc.Kind == IsReg && loc.Offset == 0 {
			// A value that moved between registers lives where the other one does.
			return located{value: value, addr: p.frame.SavedAt[loc.Base], inMemory: p.frame.Saved.Has(loc.Base)}
		}
	case loc.Kind == AtExpr || loc.Kind == IsExpr:
		var stop Stop
		if value, stop = p.evaluate(loc, haveCFA); stop != Unstopped {
			return located{stop: stop}
		}
	default:
		return located{stop: LostRegister}
	}
	value &= p.word.mask
	if loc.Kind == IsCFA || loc.Kind == IsReg || loc.Kind == IsExpr {
		return located{value: value}
	}
	content, stop := p.memory.read(value, p.word)
	return located{value: content, addr: value, inMemory: true, stop: stop}
}
