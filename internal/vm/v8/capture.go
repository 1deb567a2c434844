package v8

import "github.com/unspool/unspool/internal/capture"

// Capture implements vm.Capturer. Once the stack has been copied, it follows the
// chain of frames and copies each one's identity. C code can break that chain, so it
// starts at the isolate's note of the last call into C, and goes from an entry frame
// straight to the exit frame above.
func (r *runtime) Capture(b *capture.Builder) {
	b.AfterStacks(func(b *capture.Builder) {
		recipe{r, b, int64(r.word), b.Var(), b.Var(), b.Var(), b.Var()}.frames()
	})
}

// A recipe is one that is being written.
type recipe struct {
	*runtime
	b    *capture.Builder
	size int64 // of a word
	// script is the last that was copied, and x and y are scratch.
	fp, script, x, y capture.Var
}

func (r recipe) frames() {
	const prologue = 96 // enough to see how code that has died builds or leaves its frame
	b, fp, x, y := r.b, r.fp, r.x, r.y
	lowest, lastEntry := b.Var(), b.Var()
	next, typed, caller := b.Label(), b.Label(), b.Label()
	b.Set(lowest, capture.SP, 0)
	b.Set(r.script, capture.Zero, 0)
	b.Set(lastEntry, capture.Zero, int64(max(r.marker.entry, r.marker.constructEntry)))
	if r.isolate.offset != 0 {
		r.anchor()
		b.IfBelow(lowest, fp, next)
	}
	b.CopyBytes(capture.PC, prologue)
	b.Register(x, r.rules.closure)
	r.identity()
	b.Register(fp, r.arch.FP)

	b.Mark(next)
	b.IfBelow(fp, lowest, b.End)
	b.Set(lowest, fp, 2*r.size)
	b.Load(x, fp, -markerSlot*r.size)
	b.Mask(y, x, heapTag)
	b.IfEqual(y, capture.Zero, typed)
	b.Load(x, fp, -closureSlot*r.size)
	r.identity()
	b.Mark(caller)
	b.Load(fp, fp, 0)
	b.Goto(next)

	b.Mark(typed)
	b.IfBelow(lastEntry, x, caller)
	b.IfEqual(x, capture.Zero, caller)
	b.Set(x, fp, 0)
	b.Load(fp, x, -r.rules.exitSlot*r.size)
	if r.reentrant {
		b.IfBelow(capture.Zero, fp, next)
		b.Load(fp, x, -r.rules.fastSlot*r.size)
	}
	b.Goto(next)
}

// identity copies what identityAt reads, from the closure in x.
func (r recipe) identity() {
	b, x, done := r.b, r.x, r.b.Label()
	// Each copy starts at the tagged pointer, which spares a step.
	upTo := func(offset uint64) { b.CopyBytes(x, int64(offset+8-heapTag)) }
	// A read of no memory costs as much as a hundred steps.
	unlessObject := func() {
		b.Mask(r.y, x, heapTag)
		b.IfEqual(r.y, capture.Zero, done)
	}
	unlessObject()
	upTo(r.closureShared)
	b.Load(x, x, int64(r.closureShared-heapTag))
	unlessObject()
	upTo(r.sharedFlags)
	b.Load(x, x, int64(r.sharedScript-heapTag))
	b.IfEqual(x, r.script, done)
	unlessObject()
	b.Set(r.script, x, 0)
	upTo(r.scriptID())
	b.Mark(done)
}

// anchor leaves in fp that of the frame which has called C, or zero.
func (r recipe) anchor() {
	b, isolate, at, done := r.b, r.x, r.y, r.b.Label()
	b.Set(at, capture.ThreadPointer, r.isolate.offset)
	b.CopyBytes(at, r.size)
	b.Load(isolate, at, 0)
	b.IfEqual(isolate, capture.Zero, b.End)
	b.Set(at, isolate, int64(min(r.fastFP, r.fastPC))*r.size)
	b.CopyBytes(at, 2*r.size)
	b.Load(r.fp, isolate, int64(r.fastFP)*r.size)
	b.IfBelow(capture.Zero, r.fp, done)
	b.Set(at, isolate, int64(r.exitFP)*r.size)
	b.CopyBytes(at, r.size)
	b.Load(r.fp, at, 0)
	b.Mark(done)
}
