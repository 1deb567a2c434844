package golang

import (
	"slices"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/unwind"
)

// leavers has, for each function that switches stacks, the way out of its frame.
var leavers = map[string]func(*crossing) unwind.Stop{
	"systemstack": (*crossing).systemstack,
	"morestack":   (*crossing).morestack,
	"mcall":       (*crossing).mcall,
	"gogo":        (*crossing).gogo,
	"asmcgocall":  (*crossing).asmcgocall,
	"cgocallback": (*crossing).cgocallback,
	"nanotime1":   (*crossing).vdso,
	"vdsoCall":    (*crossing).vdso,
	"time.now":    (*crossing).vdso,
	"walltime":    (*crossing).vdso,
	"vgetrandom1": (*crossing).vdso,
	"clone":       (*crossing).clone,
}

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

// Resume implements vm.Runtime.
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

func (c *crossing) systemstack() unwind.Stop {
	switch {
	case !c.threadKnown():
		return unwind.StackSwitch
	case c.nearSystemTop(0):
		return c.moveToGoroutine(c.Memo[memoGoSP])
	case c.inGoroutine(c.sp) || !c.Frame.PC.Returning: // from another stack, it only jumps on
		return unwind.Unstopped
	}
	return unwind.StackSwitch
}

func (c *crossing) morestack() unwind.Stop {
	// If it was called to preempt, the thread may have turned to another goroutine.
	if slices.ContainsFunc(c.Passed, func(pc unwind.PC) bool { return c.scheduler.holds(pc.Lookup() - c.bias) }) {
		return unwind.Root
	}
	g := c.Memo[memoGoroutine]
	switch {
	case !c.threadKnown():
		return unwind.StackSwitch
	case g == 0:
		return unwind.Root
	case c.inGoroutine(c.sp):
		return unwind.Unstopped
	case c.nearSystemTop(2 * uint64(c.arch.WordSize)):
		return c.callerIsSaved(c.Memo[memoGoSP], c.word(g+c.schedLR))
	}
	return unwind.StackSwitch
}

// mcall never returns, so the scheduler that it calls has no other caller.
func (c *crossing) mcall() unwind.Stop {
	link, known := c.Frame.Regs.Get(c.arch.Link)
	switch {
	case c.inGoroutine(c.sp) && c.arch.HasLink && (!known || c.sameFunction(link)): // it has made a call
		return c.callerIsSaved(c.sp, 0)
	case c.inGoroutine(c.sp):
		return unwind.Unstopped
	case c.threadKnown() || c.Frame.PC.Returning:
		return unwind.Root
	}
	return unwind.StackSwitch
}

func (c *crossing) gogo() unwind.Stop {
	switch {
	case !c.threadKnown():
		return unwind.StackSwitch
	case !c.inGoroutine(c.sp) && c.arch.HasLink:
		return unwind.Root // it never returns, and does not keep its return address
	case !c.inGoroutine(c.sp):
		return unwind.Unstopped
	}
	// It clears each saved value once that is in its register.
	link := c.word(c.Memo[memoGoroutine] + c.schedLR)
	if link == 0 {
		link, _ = c.Frame.Regs.Get(c.arch.Link)
	}
	return c.callerIsSaved(c.sp, link)
}

// cgoSlots returns where asmcgocall keeps two words while it calls: the goroutine
// and the depth of its stack, or if it did not switch, zero and the old sp.
func (c *crossing) cgoSlots() (goroutine, depth uint64) {
	switch {
	case c.arch.Family == arch.FamilyARM:
		return 20, 16
	case c.arch.HasLink:
		return 0, 8
	case c.frameSize() == 8: // before Go 1.21
		return 48, 40
	}
	return 8, 0
}

func (c *crossing) asmcgocall() unwind.Stop {
	const largestOwnFrame = 96
	gAt, depthAt := c.cgoSlots()
	switch {
	case c.inGoroutine(c.sp):
		return unwind.Unstopped
	case !c.Frame.PC.Returning && c.nearSystemTop(max(gAt, depthAt)+24): // the slots may be stale
		return c.moveToGoroutine(c.Memo[memoGoSP])
	case !c.Frame.PC.Returning:
		return c.realigned()
	}
	g, stop := c.Word(c.sp + gAt)
	switch depth := c.word(c.sp + depthAt); {
	case stop != unwind.Unstopped:
		return stop
	case g == 0 && depth-c.sp < largestOwnFrame:
		return c.moveTo(depth)
	case !c.threadKnown() && !c.adopt(g):
		return unwind.StackSwitch
	case c.word(g+c.stackHi)-depth-c.sp < largestOwnFrame: // on MIPS, g may be g0
		return c.moveTo(c.word(g+c.stackHi) - depth)
	default:
		return c.moveToGoroutine(c.word(g+c.stackHi) - depth)
	}
}

// cgocallback has two frames of one size: one that C called, and a forged one on
// the goroutine's stack. The first holds the system stack's previous top.
func (c *crossing) cgocallback() unwind.Stop {
	if !c.threadKnown() {
		// Or else it is on a thread of C's that Go has yet to adopt.
		if c.Snapshot.ThreadPointer == 0 {
			return unwind.StackSwitch
		}
		return unwind.Unstopped
	}
	if c.inGoroutine(c.sp) {
		c.Memo[memoGoSP], c.sp = c.sp+c.frameSize(), c.Memo[memoSystemSP]
	}
	if c.nearSystemTop(0) {
		savedAt := map[arch.Family]uint64{arch.FamilyARM64: 16, arch.FamilyARM: 4, arch.FamilyMIPS64: 8}[c.arch.Family]
		c.Memo[memoSystemSP] = c.word(c.sp + savedAt)
	}
	return c.moveTo(c.sp)
}

// vdso serves the functions that put their caller's sp in the m, and then call
// the vdso on the system stack, or on the same one if that is no goroutine's.
func (c *crossing) vdso() unwind.Stop {
	const room = 256
	callerSP := c.word(c.Memo[memoM] + c.vdsoSP)
	switch {
	case !c.threadKnown():
		return c.realigned()
	case c.inGoroutine(c.sp):
		return unwind.Unstopped
	case callerSP-c.sp <= room, c.inGoroutine(callerSP) && c.nearSystemTop(room):
		return c.moveTo(callerSP - c.frameSize())
	case !c.Frame.PC.Returning:
		return unwind.Unstopped
	}
	return c.realigned()
}

// clone changes sp only in the new thread, which starts with zero as the result.
func (c *crossing) clone() unwind.Stop {
	const resultOnMIPS = 2
	reg := arch.Reg(0)
	if c.arch.Family == arch.FamilyMIPS64 {
		reg = resultOnMIPS
	}
	if result, _ := c.Frame.Regs.Get(reg); result == 0 || c.Frame.PC.Returning {
		return unwind.Root
	}
	return unwind.Unstopped
}

// realigned serves any other function that writes sp, which it does to align it.
// On x86-64, the frame pointer still shows where the frame is.
func (c *crossing) realigned() unwind.Stop {
	const room, savedPair = 256, 16
	fp, known := c.Frame.Regs.Get(c.arch.FP)
	sp := fp + savedPair - c.frameSize()
	if c.arch.HasLink || !known || c.frameSize() < savedPair || sp-c.sp > room {
		return unwind.StackSwitch
	}
	// In the prologue and the epilogue, it is the caller's.
	if saved := c.word(c.sp + c.frameSize() - savedPair); saved == fp {
		return unwind.Unstopped
	}
	return c.moveTo(sp)
}
