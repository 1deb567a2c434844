package mono

import (
	"slices"
	"time"

	"github.com/unspool/unspool/internal/capture"
)

// needs are what samples are to capture. That costs an ordinary user the perf sampler,
// so each waits until walks keep failing for the lack of it.
type needs struct {
	// lmfs are the threads whose newest LMF is needed, and counts is set if the collector's are.
	lmfs     []thread
	counts   bool
	revision int

	cuts, losses tally
	// lostAt is what the collector's counts were at the last loss.
	lostAt uint64
}

// A tally counts the events of one second.
type tally struct {
	count int
	since time.Duration
}

func (t *tally) add(now time.Duration) int {
	if now-t.since > time.Second {
		*t = tally{since: now}
	}
	t.count++
	return t.count
}

func (r *runtime) askForLMF(t thread) {
	const tolerated, mostThreads = 10, 24
	if n := &r.needs; !slices.Contains(n.lmfs, t) && n.cuts.add(r.target.Now()) > tolerated {
		n.lmfs = append(n.lmfs[max(0, len(n.lmfs)+1-mostThreads):], t)
		n.revision, n.cuts = n.revision+1, tally{}
	}
}

// noteLoss is for a frame whose code could not be told. It counts once for each collection.
func (r *runtime) noteLoss(m moment) {
	const tolerated = 2
	if n := &r.needs; !m.Stopped && !n.counts && n.lostAt != r.collections.counts {
		if n.lostAt = r.collections.counts; n.losses.add(m.Time) > tolerated {
			n.counts, n.revision = true, n.revision+1
		}
	}
}

// Revision implements vm.LateCapturer.
func (r *runtime) Revision() int { return r.needs.revision }

// Capture implements vm.Capturer.
func (r *runtime) Capture(b *capture.Builder) {
	at := b.Var()
	copyWord := func(addr uint64) {
		b.Set(at, capture.Zero, int64(addr))
		b.CopyBytes(at, word)
	}
	if r.needs.counts {
		copyWord(r.bias + r.gcCounts)
	}
	for _, t := range r.needs.lmfs {
		copyWord(t.addr + threadLMF)
	}
}
