package capture

import (
	"encoding/binary"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/unwind"
)

// RedZone is how far below sp a function may keep its caller's registers.
const RedZone = 128

// UsualReach is how much is copied of a stack whose top is not known, such as a
// fiber's, until that proves to be too little.
const UsualReach = 64 << 10

// Stacks returns the Recipe that copies the used part of a thread's stacks: its
// alternate signal stack, what some runtimes ask for, and then its own. Of a
// stack whose top is not known, it copies reach bytes.
func Stacks(a *arch.Arch, reach int64, runtimes ...func(*Builder)) Recipe {
	b := NewBuilder(a)
	b.Part(signalStack)
	for _, part := range runtimes {
		b.Part(part)
	}
	b.Part(func(b *Builder) { ownStack(b, reach) })
	if recipe := b.Recipe(); recipe != nil {
		return recipe
	}
	return Stacks(a, reach, runtimes[:len(runtimes)-1]...)
}

// Offsets from the ss_sp field of the kernel's struct ucontext, which is aligned
// to contextAlignment.
const (
	contextAlignment = 16
	contextStackSize = 16
)

var contextSP = map[arch.Family]int64{arch.FamilyAMD64: 144, arch.FamilyARM64: 416}

// signalStack goes on from the sp that the outermost handler interrupted. That is
// in the highest ucontext, below processor state whose size varies. A ucontext
// is known by its copy of the stack's bounds.
func signalStack(b *Builder) {
	at, word := b.Var(), b.Var()
	search, done := b.Label(), b.Label()
	b.IfOutside(SP, SignalStack, SignalStackEnd, done)
	b.Set(word, SP, -RedZone)
	b.Copy(word, SignalStackEnd)
	b.Align(at, SignalStackEnd, contextAlignment)

	b.Mark(search)
	b.Set(at, at, -contextAlignment)
	b.IfBelow(at, SP, done)
	b.Load(word, at, 0)
	b.IfOutside(word, SignalStack, SignalStack, search)
	b.Load(word, at, contextStackSize)
	b.Sum(word, word, SignalStack)
	b.IfOutside(word, SignalStackEnd, SignalStackEnd, search)
	b.Load(SP, at, contextSP[b.Arch.Family])
	b.Mark(done)
}

func ownStack(b *Builder, reach int64) {
	const near, usualStackSize = 64 << 10, 8 << 20
	start, end, top := b.Var(), b.Var(), b.Var()
	bounded, toTop, unknown, toReach := b.Label(), b.Label(), b.Label(), b.Label()
	b.IfEqual(SP, Zero, b.End)
	b.Set(start, SP, -RedZone)
	b.Set(end, SP, near)
	far := b.Label()
	b.IfOutside(StackTop, SP, end, far)
	b.Goto(toTop)

	// A top that is far away may be that of another stack.
	b.Mark(far)
	b.RegionEnd(end, SP)
	b.IfBelow(Zero, end, bounded)
	b.Set(end, SP, usualStackSize)
	b.Mark(bounded)
	b.IfOutside(StackTop, SP, end, unknown)
	b.Mark(toTop)
	b.Copy(start, StackTop)
	b.Goto(b.End)

	b.Mark(unknown)
	b.Set(top, SP, reach)
	b.IfBelow(top, end, toReach)
	b.Set(top, end, 0)
	b.Mark(toReach)
	b.Copy(start, top)
}

// FindSignalStack returns the bounds of the alternate signal stack that sp is on,
// or zeros, for a sampler on x86-64 that cannot ask the kernel. A stale ucontext can mislead
// it, which costs only a needless copy.
func FindSignalStack(sp uint64, memory unwind.Memory) (start, end uint64) {
	const deepestHandler, largestFrame, largestStack, knownFlags = 256 << 10, 16 << 10, 64 << 20, 7
	window, stop := memory.Window(sp)
	if stop != unwind.Unstopped {
		return 0, 0
	}
	at := (sp + 2*contextAlignment - 1) &^ (contextAlignment - 1)
	// Each view starts at uc_flags, and the kernel leaves uc_link after it zero.
	for view := window.Bytes[min(at-16-window.Addr, uint64(len(window.Bytes))):]; len(view) >= 40 && at-sp < deepestHandler; at += contextAlignment {
		word := func(offset int) uint64 { return binary.NativeEndian.Uint64(view[offset:]) }
		start, end = word(16), word(16)+word(16+contextStackSize)
		if end-at < largestFrame && sp-start < largestStack && word(0)-1 < knownFlags && word(8) == 0 {
			return start, end
		}
		view = view[contextAlignment:]
	}
	return 0, 0
}
