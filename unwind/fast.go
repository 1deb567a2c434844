package unwind

// A History remembers a thread's last complete stack, so that the next walk
// can reuse the outer frames that have not changed. The zero value is ready.
// A History belongs to one Walker. Reuse is exact: whatever History is passed,
// even another thread's, the result is the same, and only the time differs.
type History struct {
	epoch  Epoch
	frames []visited // outermost first, without the innermost frame
}

// visited is a state that a walk passed through, and the two reads that led to
// it. A value that came from no memory repeats the other read.
type visited struct {
	pc, sp, fp  uint64
	pcAt, pcRaw uint64
	fpAt, fpRaw uint64
	site        Site
	node        Node
}

// intact returns how many of the outer frames would be found again, because
// the words that led to them are still the same in window.
func (h *History) intact(window Window) int {
	for i := range h.frames {
		f := &h.frames[i]
		pc, pcOK := window.raw(f.pcAt)
		fp, fpOK := window.raw(f.fpAt)
		if !pcOK || !fpOK || pc != f.pcRaw || fp != f.fpRaw {
			return i
		}
	}
	return len(h.frames)
}

// Stack walks s in the fast gear, and returns its stack as a Node of w.Tree
// with the reason why the walk ended. It changes to the precise gear by itself
// where a rule needs that. It does not allocate for a stack that it has seen.
func (w *Walker) Stack(s *Snapshot, code Code, h *History) (Node, Stop) {
	if epoch := code.Epoch(); h.epoch != epoch {
		h.epoch, h.frames = epoch, h.frames[:0]
	}
	kept, stop := w.walkFast(s, code, h)
	if stop == Unstopped {
		return w.stackPrecisely(s, code)
	}

	var node Node
	if kept > 0 {
		node = h.frames[kept-1].node
	}
	node = w.Tree.extend(node, w.fresh)
	if stop == Root {
		h.frames = h.frames[:kept]
		for i := len(w.fresh) - 1; i > 0; i-- {
			h.frames = append(h.frames, w.fresh[i])
		}
	}
	return node, stop
}

// walkFast leaves the frames that it walked in w.fresh, innermost first, and
// returns how many outer frames of h complete them. Unstopped means that the
// walk needs the precise gear.
func (w *Walker) walkFast(s *Snapshot, code Code, h *History) (kept int, stop Stop) {
	a, word := w.arch, w.word
	sp, spKnown := s.Regs.Get(a.SP)
	fp, fpKnown := s.Regs.Get(a.FP)
	window, missing := s.Memory.Window(sp)
	if !spKnown || !fpKnown || missing != Unstopped {
		return 0, Unstopped
	}
	wordSize := uint64(a.WordSize)
	// The walk can join the last one at any frame up to this one.
	join := min(h.intact(window), len(h.frames)-1)
	fresh := w.fresh[:0]
	pc, tag, returningTag := s.PC, cacheTag(h.epoch, false), cacheTag(h.epoch, true)
	var pcAt, pcRaw, fpAt, fpRaw uint64

	for len(fresh) < MaxDepth {
		entry, hit := w.slot(pc, tag)
		if !hit && !w.fill(entry, code, pc, tag) {
			stop = NoCode
			break
		}
		fresh = append(fresh, visited{pc, sp, fp, pcAt, pcRaw, fpAt, fpRaw, entry.site, 0})

		gait, base := gait(entry.tag&gaitMask), sp
		if gait == fromFP {
			base = fp
		}
		cfa := (base + uint64(entry.cfaOffset)) & word.mask
		var ok bool
		if gait <= fromFP {
			pcAt = cfa - uint64(entry.pcWords)*wordSize
			if pcRaw, ok = window.raw(pcAt); !ok {
				if _, stop = s.Memory.Window(pcAt); cfa <= sp {
					stop = Unstopped
				}
				break
			}
			pc, ok = word.decode(pcRaw), cfa > sp
		} else if gait == fromLink && len(fresh) == 1 {
			// No read leads to the caller, so there is nothing to compare later.
			pcAt, pcRaw = 0, 0
			pc, ok = s.Regs.Get(a.Link)
			ok = ok && cfa >= sp
		} else if gait == ends {
			stop = entry.rule.End
		}
		if !ok {
			break
		}
		fpAt, fpRaw = pcAt, pcRaw
		if entry.fpWords != 0 {
			fpAt = cfa - uint64(entry.fpWords)*wordSize
			if fpRaw, ok = window.raw(fpAt); !ok {
				break
			}
			fp = word.decode(fpRaw)
		}
		pc, sp, tag = pc&a.CodeMask, cfa, returningTag

		for join >= 0 && h.frames[join].sp < sp {
			join--
		}
		if join >= 0 {
			if f := &h.frames[join]; f.sp == sp && f.pc == pc && f.fp == fp && len(fresh)+join < MaxDepth {
				// The frame is the same, but it was reached by other reads.
				f.pcAt, f.pcRaw, f.fpAt, f.fpRaw = pcAt, pcRaw, fpAt, fpRaw
				kept, stop = join+1, Root
				break
			}
		}
	}
	w.fresh = fresh
	return kept, stop
}

func (w *Walker) stackPrecisely(s *Snapshot, code Code) (Node, Stop) {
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
