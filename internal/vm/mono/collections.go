package mono

import (
	"time"

	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// A moment is a sample, with the collector's counts if it has captured those.
type moment struct {
	vm.Sample
	counts  uint64
	counted bool
}

func (r *runtime) momentOf(f *vm.Frame) moment {
	m := moment{Sample: f.Sample}
	if r.needs.counts && !f.Stopped && f.Walk != nil {
		counts, stop := f.Walk.Word(r.bias + r.gcCounts)
		m.counts, m.counted = counts, stop == unwind.Unstopped
	}
	return m
}

// collections is what has been read of the collector.
type collections struct {
	// counts have been the same from since to looked.
	counts        uint64
	since, looked time.Duration
}

func (r *runtime) countCollections() bool {
	counts := r.record(r.bias+r.gcCounts, word)
	if r.gcCounts == 0 || counts == nil {
		return false
	}
	c := &r.collections
	if c.looked = r.target.Now(); counts.word(0) != c.counts {
		c.counts, c.since = counts.word(0), c.looked
	}
	return true
}

// noCollectionSince reports whether code that was running at a moment must still be there.
func (r *runtime) noCollectionSince(m moment) bool {
	return r.countCollections() && (r.collections.since <= m.Time || m.counted && m.counts == r.collections.counts)
}
