package v8

import "github.com/unspool/unspool/internal/capture"

// Capture implements vm.Capturer. Once the stack has been copied, it follows the
// chain of frames and copies each one's identity. C code can break that chain, so
// it goes from an entry frame straight to the exit frame above, and starts again at
// the isolate's own note of the last call into C.
func (r *runtime) Capture(b *capture.Builder) { b.AfterStacks(r.captureFrames) }

func (r *runtime) captureFrames(b *capture.Builder) {
	const prologue = 96 // enough to see how code that has died builds or leaves its frame
	fp, anchor, lowest, x, y, lastEntry := b.Var(), b.Var(), b.Var(), b.Var(), b.Var(), b.Var()
	next, onward, typed, caller, follow, reached, broken := b.Label(), b.Label(), b.Label(), b.Label(), b.Label(), b.Label(), b.Label()
	word := int64(r.word)

	b.CopyBytes(capture.PC, prologue)
	b.Register(x, r.rules.closure)
	r.captureIdentity(b, x, y)
	r.captureAnchor(b, anchor, x, y)
	b.Register(fp, r.arch.FP)
	b.Set(lowest, capture.SP, 0)
	b.Set(lastEntry, capture.Zero, int64(max(r.marker.entry, r.marker.constructEntry)))

	b.Mark(next)
	b.IfBelow(fp, lowest, broken)
	b.IfEqual(fp, anchor, reached)
	b.Mark(onward)
	b.Set(lowest, fp, 2*word)
	b.Load(x, fp, -markerSlot*word)
	b.Mask(y, x, heapTag)
	b.IfEqual(y, capture.Zero, typed)
	b.Load(x, fp, -closureSlot*word)
	r.captureIdentity(b, x, y)
	b.Mark(caller)
	b.Load(fp, fp, 0)
	b.Goto(next)

	b.Mark(typed)
	b.IfBelow(lastEntry, x, caller)
	b.IfBelow(capture.Zero, x, follow)
	b.Goto(caller)
	b.Mark(follow)
	b.Load(x, fp, -r.rules.exitSlot*word)
	b.IfBelow(x, lowest, caller)
	b.Set(fp, x, 0)
	b.Goto(next)

	b.Mark(broken)
	b.IfBelow(anchor, capture.SP, b.End)
	b.Set(fp, anchor, 0)
	b.Mark(reached)
	b.Set(anchor, capture.Zero, 0)
	b.Goto(onward)
}

// captureIdentity copies what identityAt reads, from the closure in x.
func (r *runtime) captureIdentity(b *capture.Builder, x, y capture.Var) {
	done := b.Label()
	// Each copy starts at the tagged pointer, which spares a step.
	upTo := func(offset uint64) { b.CopyBytes(x, int64(offset+8-heapTag)) }
	// A read of no memory costs as much as a hundred steps.
	unlessObject := func() {
		b.Mask(y, x, heapTag)
		b.IfEqual(y, capture.Zero, done)
	}
	unlessObject()
	upTo(r.closureShared)
	b.Load(x, x, int64(r.closureShared-heapTag))
	unlessObject()
	upTo(r.sharedFlags)
	b.Load(x, x, int64(r.sharedScript-heapTag))
	upTo(r.scriptID())
	b.Mark(done)
}

func (r *runtime) captureAnchor(b *capture.Builder, anchor, isolate, at capture.Var) {
	if b.Set(anchor, capture.Zero, 0); r.isolate.offset == 0 {
		return
	}
	done, word := b.Label(), int64(r.word)
	b.Set(at, capture.ThreadPointer, r.isolate.offset)
	b.CopyBytes(at, word)
	b.Load(isolate, at, 0)
	b.IfEqual(isolate, capture.Zero, done)
	b.Set(at, isolate, int64(min(r.fastFP, r.fastPC))*word)
	b.CopyBytes(at, 2*word)
	b.Load(anchor, isolate, int64(r.fastFP)*word)
	b.IfBelow(capture.Zero, anchor, done)
	b.Set(at, isolate, int64(r.exitFP)*word)
	b.CopyBytes(at, word)
	b.Load(anchor, at, 0)
	b.Mark(done)
}
