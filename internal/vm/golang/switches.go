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
