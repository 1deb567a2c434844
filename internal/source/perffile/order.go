package perffile

import (
	"cmp"
	"slices"
	"time"

	"github.com/unspool/unspool/internal/format/perfevent"
	"github.com/unspool/unspool/internal/source"
)

// A sorter puts records in order of time. perf writes what each CPU has in turn,
// and then marks the end of a round. No record is older than one of the round
// before last.
type sorter struct {
	deliver func(*waiting)
	list    []waiting
	bytes   int
	// latest is the time of the newest record, and settled that at the last round.
	latest, settled time.Duration
	// delivered is the time of the last record that went out.
	delivered time.Duration
}

// A waiting record is in memory that lasts, or else has been decoded and copied.
type waiting struct {
	time    time.Duration
	record  []byte
	decoder *perfevent.Decoder
	copied  *source.Event
}

// mostWaiting bounds the memory of a round. Past it, the older half goes out early.
const mostWaiting = 32 << 20

func (w *waiting) size() int {
	if w.copied != nil {
		return w.copied.Size() + 8*(len(w.copied.Sample.Chain)+len(w.copied.Sample.Kernel))
	}
	return 96 // with room for the list to grow
}

func (s *sorter) add(w waiting) {
	s.list, s.bytes, s.latest = append(s.list, w), s.bytes+w.size(), max(s.latest, w.time)
	if s.bytes > mostWaiting {
		s.sort()
		s.release(s.list[len(s.list)/2].time)
	}
}

func (s *sorter) endRound() {
	s.sort()
	s.release(s.settled)
	s.settled = s.latest
}

func (s *sorter) finish() {
	s.sort()
	s.release(s.latest)
}

func (s *sorter) sort() {
	slices.SortStableFunc(s.list, func(a, b waiting) int { return cmp.Compare(a.time, b.time) })
}

func (s *sorter) release(upTo time.Duration) {
	count := 0
	for ; count < len(s.list) && s.list[count].time <= upTo; count++ {
		w := &s.list[count]
		s.bytes -= w.size()
		s.deliver(w)
		s.delivered = max(s.delivered, w.time)
	}
	s.list = slices.Delete(s.list, 0, count)
}
