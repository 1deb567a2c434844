package perffile

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// perf reads one CPU's ring after another, while all of them keep filling.
func TestRoundsComeOutInOrder(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var out []time.Duration
		s := sorter{deliver: func(w *waiting) { out = append(out, w.time) }}
		rings := make([][]time.Duration, 1+random.IntN(6))
		var now time.Duration
		written, mostHeld := 0, 0
		for range 50 {
			for cpu := range rings {
				for range random.IntN(8) {
					now++
					other := random.IntN(len(rings))
					rings[other] = append(rings[other], now)
				}
				for _, at := range rings[cpu] {
					s.add(waiting{time: at})
				}
				written, rings[cpu] = written+len(rings[cpu]), nil
			}
			s.endRound()
			mostHeld = max(mostHeld, len(s.list))
		}
		if s.finish(); len(out) != written || !slices.IsSorted(out) || mostHeld > 16*len(rings) {
			t.Fatalf("seed %d: %d of %d records came out, and %d were held: %v", seed, len(out), written, mostHeld, out)
		}
	}
}
