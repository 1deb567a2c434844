package golang

import (
	"github.com/unspool/unspool/unwind"
)

// What a walk remembers, in its Memo.
const (
	memoM = iota
	memoGoroutine
	// memoSystemSP is where the system stack stood when Go code last switched to
	// it, and memoGoSP where the goroutine's stack stood.
	memoSystemSP
	memoGoSP
)

// A crossing is a walk at a function that may have switched stacks.
type crossing struct {
	*runtime
	*unwind.Transition
	sp uint64
}

// Resume implements vm.Switcher.
func (r *runtime) Resume(t *unwind.Transition) unwind.Stop {
	sp, known := t.Frame.Regs.Get(r.arch.SP)
	if !known {
		return unwind.LostRegister
	}
	c := crossing{r, t, sp}
	if t.Memo[memoM] == 0 {
		c.findThread()
	}
	i := r.switchAt(t.Frame.PC.Lookup())
	if i < 0 {
		return c.realigned()
	}
	// On arm and MIPS, the table also counts the room that is made on the other stack.
	if size := r.switches[i].firstFrameSize; r.arch.HasLink && t.Rule.CFA.Offset > size {
		t.Rule = new(*t.Rule)
		t.Rule.CFA.Offset = size
	}
	return r.switches[i].leave(&c)
}

// word returns zero for memory that is not there.
func (c *crossing) word(addr uint64) uint64 {
	value, _ := c.Word(addr)
	return value
}

// findThread fills the Memo, if some g of this thread can be found.
func (c *crossing) findThread() {
	var local uint64
	if tp := c.Snapshot.ThreadPointer; tp != 0 && c.tls.known {
		offset := uint64(c.tls.offset)
		if c.tls.offsetAt != 0 {
			offset = c.word(c.tls.offsetAt + c.bias)
		}
		local = c.word(tp + offset)
	}
	inFrame, _ := c.Frame.Regs.Get(gRegisters[c.arch.Family])
	atStart, _ := c.Snapshot.Regs.Get(gRegisters[c.arch.Family])
	_ = c.adopt(local) || c.adopt(inFrame) || c.adopt(atStart)
}

func (c *crossing) adopt(g uint64) bool {
	m := c.word(g + c.m)
	goroutine := c.word(m + c.curg)
	if m == 0 { // it is parked, but keeps its thread if that has C frames
		m, goroutine = c.word(g+c.lockedM), g
	}
	g0 := c.word(m + c.g0)
	if g == 0 || m == 0 || g0 == 0 || c.word(g0+c.m) != m {
		return false
	}
	c.Memo = [...]uint64{memoM: m, memoGoroutine: goroutine, memoSystemSP: c.word(g0 + c.schedSP), memoGoSP: c.word(goroutine + c.schedSP)}
	return true
}

func (c *crossing) threadKnown() bool { return c.Memo[memoM] != 0 }

func (c *crossing) inGoroutine(sp uint64) bool {
	g := c.Memo[memoGoroutine]
	return g != 0 && c.word(g+c.stackLo) < sp && sp <= c.word(g+c.stackHi)
}

// nearSystemTop reports whether sp is where a switch to the system stack puts it,
// with room for alignment and a few words.
func (c *crossing) nearSystemTop(room uint64) bool { return c.Memo[memoSystemSP]-c.sp <= room }

// frameSize is how far the caller's sp is above that of an unswitched frame.
func (c *crossing) frameSize() uint64 { return uint64(c.Rule.CFA.Offset) }

// moveTo says which sp the frame had before it switched.
func (c *crossing) moveTo(sp uint64) unwind.Stop {
	c.Frame.Regs.Set(c.arch.SP, sp)
	return unwind.Unstopped
}

func (c *crossing) moveToGoroutine(sp uint64) unwind.Stop {
	if !c.inGoroutine(sp) {
		return unwind.StackSwitch
	}
	return c.moveTo(sp)
}

// callerIsSaved goes on from the goroutine's saved pc.
func (c *crossing) callerIsSaved(sp, link uint64) unwind.Stop {
	g := c.Memo[memoGoroutine]
	if !c.inGoroutine(sp) {
		return unwind.StackSwitch
	}
	var regs unwind.Registers
	if regs.Set(c.arch.SP, sp); c.arch.HasLink {
		regs.Set(c.arch.Link, link)
	}
	pc := c.word(g + c.schedPC)
	c.SetCaller(unwind.NewPC(c.arch, pc, pc != c.word(g+c.startPC)), &regs)
	return unwind.Unstopped
}

func (c *crossing) sameFunction(addr uint64) bool {
	return c.switchAt(addr) == c.switchAt(c.Frame.PC.Lookup())
}
