package unwind

// freshFrame is a frame that the fast gear has just walked.
type freshFrame struct {
	state
	entry uint32
	site  Site
}

// Stack walks s in the fast gear, and returns its stack as a Node of w.Tree
// with the reason why the walk ended. It changes to the precise gear by itself
// where a rule needs that. It does not allocate for a stack that it has seen.
func (w *Walker) Stack(s *Snapshot, code Code, h *History) (Node, Stop) {
	if epoch := code.Epoch(); h.epoch != epoch {
		h.epoch = epoch
		h.keep(0)
	}
	w.cache.trim()
	captured, missing := s.Memory.Window(s.Regs.Values[w.arch.SP])
	if !s.Regs.Known.Has(w.arch.SP) || !s.Regs.Known.Has(w.arch.FP) || missing != Unstopped {
		return w.StackPrecisely(s, code)
	}
	window := captured.words()
	kept, stop := w.walkFast(s, code, h, window)
	switch stop {
	case Unstopped:
		return w.StackPrecisely(s, code)
	case Root:
		h.keep(kept)
		return w.internAndRemember(h, window), Root
	default:
		var node Node
		for i := len(w.fresh) - 1; i >= 0; i-- {
			node = w.Tree.Child(node, w.fresh[i].site)
		}
		return node, stop
	}
}

// walkFast leaves the frames that it walked in w.fresh, innermost first, and
// returns how many outer frames of h complete them. Unstopped means that the
// walk needs the precise gear.
func (w *Walker) walkFast(s *Snapshot, code Code, h *History, window wordWindow) (kept int, stop Stop) {
	past := h.frames[:h.intact(window)]
	pc, sp, fp := s.PC, s.Regs.Values[w.arch.SP], s.Regs.Values[w.arch.FP]
	tag := cacheTag(h.epoch, s.Returning)
	w.fresh = w.fresh[:0]
	id := w.cache.find(0, code, pc, tag)
	for tag |= returningBit; id != 0; {
		entry := &w.cache.entries[id]
		w.fresh = append(w.fresh, freshFrame{state{pc, sp, fp}, id, entry.site})

		gait, cfa := gait(entry.tag&gaitMask), sp
		if gait == fromFP {
			cfa = fp
		}
		cfa = (cfa + uint64(entry.cfaOffset)) & w.word.mask
		pcAt := cfa - uint64(entry.pcBelow)
		switch {
		case gait <= fromFP && cfa > sp && window.holds(pcAt):
			pc = w.word.decode(window.raw(pcAt))
		case gait == fromLink && cfa >= sp && len(w.fresh) == 1 && s.Regs.Known.Has(w.arch.Link):
			pc = s.Regs.Values[w.arch.Link]
		case gait <= fromFP && cfa > sp:
			_, stop = s.Memory.Window(pcAt)
			return 0, stop
		default:
			return 0, w.cache.rules[id].End
		}
		// Reading a word for nothing is cheaper than a branch on whether
		// fp was saved, which no predictor can learn.
		fpAt := cfa - uint64(entry.fpBelow)
		if entry.fpBelow == 0 {
			fpAt = sp
		}
		if !window.holds(fpAt) || len(w.fresh)+len(past) >= MaxDepth {
			return 0, Unstopped
		}
		if saved := w.word.decode(window.raw(fpAt)); entry.fpBelow != 0 {
			fp = saved
		}
		pc, sp = pc&w.arch.CodeMask, cfa

		for len(past) > 0 && past[len(past)-1].sp <= sp {
			if f := &past[len(past)-1]; f.sp == sp && f.pc == pc && (f.fp == fp || !f.needsFP) {
				return len(past), Root
			}
			past = past[:len(past)-1]
		}
		// This is pcCache.next, which is too large for the compiler to inline.
		if likely := entry.caller; w.cache.entries[likely].matches(pc, tag) {
			id = likely
		} else {
			id = w.cache.find(id, code, pc, tag)
		}
	}
	return 0, NoCode
}

// internAndRemember adds the fresh frames of a complete stack to the tree, and
// to the outer frames that h has.
func (w *Walker) internAndRemember(h *History, window wordWindow) Node {
	var caller pastFrame
	if len(h.frames) > 0 {
		caller = h.frames[len(h.frames)-1]
	}
	node, callerSP, needsFP := caller.node, caller.sp, caller.needsFP
	for i := len(w.fresh) - 1; i > 0; i-- {
		f := &w.fresh[i]
		if node != 0 { // the root has no caller to read
			entry := &w.cache.entries[f.entry]
			pcAt := callerSP - uint64(entry.pcBelow)
			h.reads = append(h.reads, pastRead{pcAt, window.raw(pcAt)})
			if needsFP && entry.fpBelow != 0 {
				fpAt := callerSP - uint64(entry.fpBelow)
				h.reads, needsFP = append(h.reads, pastRead{fpAt, window.raw(fpAt)}), false
			}
			needsFP = needsFP || gait(entry.tag&gaitMask) == fromFP
		}
		node, callerSP = w.Tree.Child(node, f.site), f.sp
		h.frames = append(h.frames, pastFrame{})
		past := &h.frames[len(h.frames)-1]
		past.state, past.node, past.reads, past.needsFP = f.state, node, int32(len(h.reads)), needsFP
	}
	return w.Tree.Child(node, w.fresh[0].site)
}

// StackPrecisely is Stack in the precise gear alone, which is the only one that
// asks a Rescuer.
func (w *Walker) StackPrecisely(s *Snapshot, code Code) (Node, Stop) {
	w.sites = w.sites[:0]
	stop := w.Frames(s, code, func(f *Frame) bool {
		w.sites = append(w.sites, f.Site)
		return true
	})
	var node Node
	for i := len(w.sites) - 1; i >= 0; i-- {
		node = w.Tree.Child(node, w.sites[i])
	}
	return node, stop
}
