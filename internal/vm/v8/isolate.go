package v8

import (
	"slices"

	"github.com/unspool/unspool/unwind"
)

// An isolateSlot is the variable of each thread that points at its isolate. No
// symbol says where that is, so it is searched for.
type isolateSlot struct {
	// offset is from the thread pointer, and zero until it has been found.
	offset   int64
	searches int
	// seen has the isolates that a register has shown, for a sample with no thread pointer.
	seen []uint64
}

// owns reports whether addr is the isolate of the thread with an sp. One starts with
// its stack guard, which points back at it, and then has the limit of the stack.
func (h *heap) owns(addr, sp uint64) bool {
	const largestStack = 1 << 30
	h.forget()
	return addr%h.word == 0 && addr > 4096 && h.uint(addr+h.word, h.word) == addr && sp-h.uint(addr+2*h.word, h.word) < largestStack
}

// searchSlot reports whether it has found the slot.
func (r *runtime) searchSlot(s *unwind.Snapshot) bool {
	const page, below, above, mostSearches = 4096, 16 << 10, 4 << 10, 8
	slot, sp := &r.isolate, s.Regs.Values[r.arch.SP]
	if slot.offset != 0 || s.ThreadPointer == 0 || slot.searches >= mostSearches {
		return false
	}
	slot.searches++
	block := make([]byte, page+8)
	// Further from the thread pointer lies the thread's stack, or another's memory.
	best := int64(below)
	for start := (s.ThreadPointer - below) &^ (page - 1); start < s.ThreadPointer+above; start += page {
		r.heap.read(start, block[:page])
		for at := uint64(0); at < page; at += r.word {
			offset, value := int64(start+at-s.ThreadPointer), r.wordIn(block[at:])
			if max(offset, -offset) < best && r.heap.owns(value, sp) {
				slot.offset, best = offset, max(offset, -offset)
			}
		}
	}
	return slot.offset != 0
}

// findIsolate is for a frame of V8's, whose thread therefore has one.
func (f *frame) findIsolate() {
	if f.Walk.Snapshot.ThreadPointer != 0 {
		f.NewRecipe = f.searchSlot(f.Walk.Snapshot) || f.NewRecipe
		return
	}
	const most = 64
	root, known := f.Walk.Frame.Regs.Get(f.rules.root)
	if seen, isolate := f.isolate.seen, root-f.rules.rootBias; known && f.Stopped && !slices.Contains(seen, isolate) && f.heap.owns(isolate, f.sp) {
		f.isolate.seen = append(f.isolate.seen[max(0, len(seen)-most):], isolate)
	}
}

// isolateOf returns the isolate of a walk's thread, or zero.
func (r *runtime) isolateOf(t *unwind.Transition) uint64 {
	s := t.Snapshot
	if s.ThreadPointer == 0 {
		root, _ := s.Regs.Get(r.rules.root)
		for _, isolate := range append(r.isolate.seen, root-r.rules.rootBias) {
			if _, stop := t.Word(isolate); stop == unwind.Unstopped && r.heap.owns(isolate, s.Regs.Values[r.arch.SP]) {
				return isolate
			}
		}
		return 0
	}
	// Only the memory of a stopped process has the thread's own.
	if _, stop := t.Word(s.ThreadPointer); stop == unwind.Unstopped {
		r.searchSlot(s)
	}
	if r.isolate.offset == 0 {
		return 0
	}
	isolate, _ := t.Word(s.ThreadPointer + uint64(r.isolate.offset))
	return isolate
}

// Rescue implements unwind.Rescuer. It leads from a C function that a fast call
// has reached to the code that made the call.
func (r *runtime) Rescue(t *unwind.Transition, stop unwind.Stop) bool {
	isolate := r.isolateOf(t)
	if isolate == 0 {
		return false
	}
	fp, _ := t.Word(isolate + r.fastFP*r.word)
	near, _ := t.Word(isolate + r.fastPC*r.word)
	pc, sp, ok := r.findCall(t, fp, near)
	caller := unwind.NewPC(r.arch, pc, true)
	if !ok || slices.Contains(t.Passed, caller) {
		return false
	}
	// A guess stands unless it has stepped over the caller.
	if regs := &t.Frame.Regs; stop == unwind.Unstopped && (t.Frame.PC == caller && regs.Values[r.arch.FP] == fp || t.Frame.PC != caller && regs.Values[r.arch.SP] < sp) {
		return false
	}
	var regs unwind.Registers
	regs.Set(r.arch.FP, fp)
	regs.Set(r.arch.SP, sp)
	regs.Set(r.rules.root, isolate+r.rules.rootBias)
	t.SetCaller(caller, &regs)
	return true
}

// findCall believes an anchor only if the stack bears it out, as either half may be
// left from another call: just below the frame at fp must be the return address of a
// call near the pc. Some releases note the pc a few instructions early.
func (r *runtime) findCall(t *unwind.Transition, fp, near uint64) (pc, sp uint64, ok bool) {
	const early, largestFrame = 96, 16 << 10
	lowest := t.Snapshot.Regs.Values[r.arch.SP]
	if savedFP, _ := t.Word(fp); fp < lowest || savedFP <= fp || near == 0 {
		return 0, 0, false
	}
	matches := func(value uint64) bool { return value-near <= early && r.isReturnAddress(value) }
	for at := fp - r.word; at >= lowest && fp-at < largestFrame; at -= r.word {
		if value, _ := t.Word(at); matches(value & r.arch.CodeMask) {
			return value, at + r.word, true
		}
	}
	link, known := t.Snapshot.Regs.Get(r.arch.Link)
	return link, lowest, r.arch.HasLink && known && matches(link&r.arch.CodeMask)
}
