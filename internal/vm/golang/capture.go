package golang

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/capture"
)

// Capture implements vm.Capturer. It copies the thread's m and gs, and the
// goroutine's stack. With C in the program, system stacks are ordinary ones, and
// are left to the rest of the recipe.
func (r *runtime) Capture(b *capture.Builder) {
	g, m, g0, lo, hi, at := b.Var(), b.Var(), b.Var(), b.Var(), b.Var(), b.Var()
	found, leftGoroutine, saved, system, done := b.Label(), b.Label(), b.Label(), b.Label(), b.Label()
	load := func(to, base capture.Var, offset uint64) { b.Load(to, base, int64(offset)) }
	ifThread := func() {
		next := b.Label()
		load(m, g, r.m)
		b.IfEqual(m, capture.Zero, next)
		load(g0, m, r.g0)
		load(at, g0, r.m)
		b.IfEqual(at, m, found)
		b.Mark(next)
	}
	// Without C, only x86-64 has g in thread-local storage, and others need not.
	if r.tls.known && (r.hasC || r.arch == arch.AMD64) {
		r.captureLocalG(b, g, at)
	} else {
		b.Register(g, gRegisters[r.arch.Family])
	}
	ifThread()
	b.Goto(done)

	b.Mark(found)
	b.CopyBytes(g, int64(r.gSize))
	b.CopyBytes(m, int64(r.mSize))
	b.CopyBytes(g0, int64(r.gSize))
	load(g, m, r.curg)
	b.IfEqual(g, capture.Zero, system)
	b.CopyBytes(g, int64(r.gSize))
	load(lo, g, r.stackLo)
	load(hi, g, r.stackHi)
	b.IfOutside(capture.SP, lo, hi, leftGoroutine)
	b.Copy(capture.SP, hi)
	if !r.hasC {
		b.Goto(b.End)
	}
	load(capture.SP, g0, r.schedSP) // above it are the C frames that called back
	b.Goto(done)

	b.Mark(leftGoroutine)
	const vdsoFrame = 128
	load(at, m, r.vdsoSP)
	b.IfOutside(at, lo, hi, saved)
	b.Set(at, at, -vdsoFrame)
	b.Copy(at, hi)
	b.Goto(system)
	b.Mark(saved)
	load(at, g, r.schedSP)
	b.IfOutside(at, lo, hi, system)
	b.Copy(at, hi)

	b.Mark(system)
	if !r.hasC {
		load(lo, g0, r.stackLo)
		load(hi, g0, r.stackHi)
		b.IfOutside(capture.SP, lo, hi, done)
		b.Copy(capture.SP, hi)
		b.Goto(b.End)
	}
	b.Mark(done)
}

func (r *runtime) captureLocalG(b *capture.Builder, g, at capture.Var) {
	word := int64(r.arch.WordSize)
	if r.tls.offsetAt == 0 {
		b.Set(at, capture.ThreadPointer, r.tls.offset)
	} else {
		b.Set(at, capture.Zero, int64(r.tls.offsetAt+r.bias))
		b.CopyBytes(at, word)
		b.Load(at, at, 0)
		b.Sum(at, at, capture.ThreadPointer)
	}
	b.CopyBytes(at, word)
	b.Load(g, at, 0)
}
