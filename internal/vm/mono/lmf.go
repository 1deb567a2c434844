package mono

import (
	"slices"

	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// A thread is the address of a MonoJitTlsData, and the stack that it describes.
type thread struct{ addr, stackEnd, stackSize uint64 }

func (t thread) owns(sp uint64) bool { return t.stackEnd-sp <= t.stackSize }

// threads are those whose walks have needed their LMFs.
type threads struct {
	known []thread
	// searched counts the searches that have failed, by the region of their sp.
	searched map[uint64]int
}

// Rescue implements unwind.Rescuer. It leads from C code that cannot be left to the
// wrapper through which it was called.
func (r *runtime) Rescue(t *unwind.Transition, stop unwind.Stop) bool {
	// From managed code, the next LMF is not that of a caller.
	if stop == unwind.NotCaptured || t.LastManaged.Depth == len(t.Passed) {
		return false
	}
	owner, ok := r.threadOf(t)
	if !ok {
		return false
	}
	lmf, missing := t.Word(owner.addr + threadLMF)
	if missing != unwind.Unstopped {
		if stop != unwind.Unstopped {
			r.askForLMF(owner)
		}
		return false
	}
	for passed := max(t.LastManaged.SP, t.Snapshot.Regs.Values[r.arch.SP]); lmf < passed; {
		previous, _ := t.Word(lmf + lmfPrevious)
		if previous &^= lmfKindMask; previous <= lmf {
			return false
		}
		lmf = previous
	}
	// A guess stands unless it has stepped over the wrapper.
	if !owner.owns(lmf) || stop == unwind.Unstopped && t.Frame.Regs.Values[r.arch.SP] <= lmf {
		return false
	}
	return r.resumeAt(t, lmf)
}

// resumeAt makes the walk's frame the wrapper that an LMF belongs to.
func (r *runtime) resumeAt(t *unwind.Transition, lmf uint64) bool {
	slots := lmfSlots[r.arch]
	var wrapper unwind.Frame
	for reg, offset := range slots {
		value, stop := t.Word(lmf + offset)
		if stop != unwind.Unstopped {
			return false
		}
		if wrapper.Regs.Set(reg, value); reg != r.arch.SP && reg != r.arch.FP {
			wrapper.Saved, wrapper.SavedAt[reg] = wrapper.Saved|1<<reg, lmf+offset
		}
	}
	// arm64 notes a pc in the prologue, with the registers as they were there. On x86-64
	// the pc is that of the call, and the wrapper's own operations restore the others.
	sp := wrapper.Regs.Values[r.arch.SP]
	at := sp - word
	if r.arch.HasLink {
		at = lmf + lmfPC
	}
	value, _ := t.Word(at)
	pc := unwind.NewPC(r.arch, value, !r.arch.HasLink)
	previous, _ := t.Word(lmf + lmfPrevious)
	if previous&lmfKindMask != 0 || sp > lmf || lmf-sp > largestWrapperFrame {
		return false
	}
	if c := r.codeAt(pc.Lookup(), moment{Sample: vm.Sample{Time: r.target.Now()}}); c == nil || c.methodFlags&savesLMF == 0 {
		return false
	}
	t.SetCaller(pc, &wrapper.Regs)
	t.Frame.Saved, t.Frame.SavedAt = wrapper.Saved, wrapper.SavedAt
	return true
}

const largestWrapperFrame = 64 << 10

// threadOf needs no thread pointer, which not every source has. Wrappers keep the address
// of their thread's list in a register or on the stack, and any old copy will do.
func (r *runtime) threadOf(t *unwind.Transition) (thread, bool) {
	const regionBits, mostSearches, mostWords, mostThreads = 16, 2, 8 << 10, 1 << 10
	regs, ts := &t.Snapshot.Regs, &r.threads
	sp := regs.Values[r.arch.SP]
	// A new thread may have the stack of one that has ended.
	ts.known = slices.DeleteFunc(ts.known, func(old thread) bool { return old.owns(sp) && r.thread(old.addr, sp).stackEnd != old.stackEnd })
	if i := slices.IndexFunc(ts.known, func(known thread) bool { return known.owns(sp) }); i >= 0 {
		return ts.known[i], true
	}
	if ts.searched[sp>>regionBits] >= mostSearches || len(ts.known)+len(ts.searched) >= mostThreads {
		return thread{}, false
	}
	candidates := slices.Clone(regs.Values[:])
	for at := sp; at < sp+mostWords*word; at += word {
		value, stop := t.Word(at)
		if stop != unwind.Unstopped {
			break
		}
		candidates = append(candidates, value)
	}
	slices.Sort(candidates)
	for _, head := range slices.Compact(candidates) {
		if found := r.thread(head-threadLMF, sp); found.owns(sp) && !found.owns(head) && r.endsList(found) {
			ts.known = append(ts.known, found)
			return found, true
		}
	}
	ts.searched[sp>>regionBits]++
	return thread{}, false
}

// thread reads what may be that of the stack with an sp.
func (r *runtime) thread(addr, sp uint64) thread {
	const deepest = 1 << 20
	fields := r.record(addr, threadLMF)
	t := thread{addr, fields.word(threadStackEnd), fields.uint32(threadStackSize)}
	if t.stackSize == 0 && t.stackEnd-sp < deepest { // arm64 does not note it
		t.stackSize = t.stackEnd - sp&^(page-1)
	}
	return t
}

// endsList tells a MonoJitTlsData from other bounds of a stack. Its list ends with an
// empty LMF on the heap, and starts with that or with one on the stack.
func (r *runtime) endsList(t thread) bool {
	lists := r.record(t.addr, threadFirstLMF+word)
	newest, first := lists.word(threadLMF), lists.word(threadFirstLMF)
	empty := r.record(first, word)
	return empty != nil && empty.word(lmfPrevious) == 0 && !t.owns(first) && (newest == first || t.owns(newest))
}
