package unwind

// A History remembers a thread's last complete stack, so that the next walk
// can reuse the outer frames that have not changed. The zero value is ready.
// A History belongs to one Walker.
//
// Reuse is exact. A walk is determined by its state and by the words that it
// reads, so when it meets a state that the last walk passed through, and every
// word that mattered to that one from there on is the same, the rest is too.
// Whatever History is passed, even another thread's, only the time differs.
type History struct {
	epoch  Epoch
	frames []pastFrame // outermost first, without the innermost frame
	reads  []pastRead  // likewise
}

type pastFrame struct {
	state
	node Node
	// reads counts the reads that lead from this frame to the root.
	reads int32
	// needsFP is clear if no rule from here to the root depends on this fp.
	// Optimised code keeps any value there, which would only spoil a match.
	needsFP bool
}

type state struct{ pc, sp, fp uint64 }

type pastRead struct{ addr, raw uint64 }

// intact returns how many of the outer frames still lead to the root as they did.
func (h *History) intact(window wordWindow) int {
	same := int32(0)
	for _, read := range h.reads {
		if !window.holds(read.addr) || window.raw(read.addr) != read.raw {
			break
		}
		same++
	}
	// Each frame but the root has at least one read.
	frames := min(len(h.frames), int(same)+1)
	for frames > 0 && h.frames[frames-1].reads > same {
		frames--
	}
	return frames
}

// keep forgets all but the outer frames.
func (h *History) keep(frames int) {
	h.frames = h.frames[:frames]
	if frames == 0 {
		h.reads = h.reads[:0]
	} else {
		h.reads = h.reads[:h.frames[frames-1].reads]
	}
}
