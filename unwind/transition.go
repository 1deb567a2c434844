package unwind

// A Resumer is a Code that can take a walk on where a Rule alone cannot.
type Resumer interface {
	// Resume is called for a frame whose Rule Switches, or needs a register that
	// is not known. It returns Unstopped for the walk to go on as t then says.
	Resume(t *Transition) Stop
}

// An Identifier is a Code that has frames whose Rule Varies.
type Identifier interface {
	// Identify sets the Site of t.Frame, and t.Rule. A nil Rule says that no code
	// is there.
	Identify(t *Transition)
}

// A Rescuer is a Code that may know a caller by other means than a frame's Rule,
// as when a runtime has noted where it called C.
type Rescuer interface {
	// Rescue is called after a step that failed with stop or led to no code, and after one by a
	// Guess, with Unstopped. It reports whether it has called t.SetCaller.
	Rescue(t *Transition, stop Stop) bool
}

// A Transition is a walk at a frame that it needs help with.
type Transition struct {
	// Snapshot is what the walk started from.
	Snapshot *Snapshot
	// Frame is the frame to leave. The Resumer may correct its registers.
	Frame *Frame
	// Rule is applied to the Frame next. The Resumer may replace it, or call
	// SetCaller in its place.
	Rule *Rule
	// Passed holds the pcs of the frames so far, innermost first.
	Passed []PC
	// Memo is for those who help. It is zero at the start of each walk.
	Memo [4]uint64
	// LastManaged is for them too. It has the sp of the last frame that a JIT has named,
	// and the number of frames up to and with it.
	LastManaged struct {
		SP    uint64
		Depth int
	}

	walk *preciseWalk
}

// Word reads the word at addr.
func (t *Transition) Word(addr uint64) (uint64, Stop) {
	return t.walk.memory.read(addr, t.walk.word)
}

// SetCaller makes the Frame its own caller, with no registers but regs.
func (t *Transition) SetCaller(pc PC, regs *Registers) {
	t.Frame.PC, t.Frame.Regs, t.Frame.Saved, t.Rule = pc, *regs, 0, nil
}

func (p *preciseWalk) identify(code Code, rule *Rule) *Rule {
	t := &p.transition
	if identifier, ok := code.(Identifier); ok {
		t.Rule = rule
		identifier.Identify(t)
		return t.Rule
	}
	return nil
}

func (p *preciseWalk) rescue(code Code, stop Stop) bool {
	if rescuer, ok := code.(Rescuer); !ok || !rescuer.Rescue(&p.transition, stop) {
		return false
	}
	p.usable, p.frame.Method = p.frame.Regs.Known, ByRuntime
	return true
}

// resume is step, with the help of a Resumer. Without help, the walk ends with stop.
func (p *preciseWalk) resume(code Code, rule *Rule, stop Stop) Stop {
	resumer, ok := code.(Resumer)
	if !ok {
		return stop
	}
	t := &p.transition
	t.Rule = rule
	if stop := resumer.Resume(t); stop != Unstopped {
		return stop
	}
	if p.usable = p.frame.Regs.Known; t.Rule != nil {
		stop = p.step(t.Rule)
	} else {
		stop = Unstopped
	}
	if stop != Unstopped {
		return stop
	}
	// The runtime's records may have been caught half written.
	if p.frame.PC.Returning && !code.FollowsCall(p.frame.PC) {
		return NoCall
	}
	if rule.Switches {
		p.frame.Method = ByRuntime
	}
	return Unstopped
}
