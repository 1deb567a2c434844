//go:build linux

package main

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/oracle"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/unwind"
)

// best returns the least nanoseconds that a frame took, as unwound.c does.
func best(frames int, walk func()) float64 {
	const rounds, walks = 20, 20000
	least := math.Inf(1)
	for range rounds {
		start := time.Now()
		for range walks {
			walk()
		}
		least = min(least, float64(time.Since(start))/float64(walks*frames))
	}
	return least
}

func nanoseconds(ns float64) string { return fmt.Sprintf("%.1f ns a frame", ns) }

func (b *bench) walk() {
	oracle.BuildUnwound(b.Dir, "gcc -O2")
	var backtrace, step float64
	_, err := fmt.Sscan(b.Run("./unwound time"), &backtrace, &step)
	b.check(err)
	against := func(name string, theirs, ours float64) string {
		return fmt.Sprintf("`%s`: %.1f ns (%.1fx)", name, theirs, theirs/ours)
	}

	u := oracle.Unwind(b.Dir, "plain")
	defer u.Code.Close()
	w, frames := unwind.NewWalker(arch.AMD64), len(u.Frames)
	var history unwind.History
	repeat := func() { w.Stack(&u.Snapshot, u.Code, &history) }
	ns, allocations := best(frames, repeat), testing.AllocsPerRun(100, repeat)
	row(fmt.Sprintf("Walk and intern a repeated %d-frame stack", frames), fmt.Sprintf("%s, %v allocations", nanoseconds(ns), allocations),
		against("unw_backtrace", backtrace, ns), "2x, none", backtrace >= 2*ns && allocations == 0)

	ns = b.walkRealSamples()
	row("Walk and intern the compiler's real samples", nanoseconds(ns), "", fmt.Sprintf("10 ns, or %.1f ns", 2*backtrace), ns <= max(10, 2*backtrace))

	visit := func(*unwind.Frame) bool { return true }
	ns = best(frames, func() { w.Frames(&u.Snapshot, u.Code, visit) })
	row("Walk with every register", nanoseconds(ns), against("unw_step", step, ns), "10x", step >= 10*ns)
}

// walkRealSamples walks perf's samples in order, into an empty tree each round.
// They are copied, untimed, into a buffer like the ring that they would be in.
func (b *bench) walkRealSamples() float64 {
	const batchSize, sampleSize, rounds = 32, 64 << 10, 9
	code := oracle.NewCode()
	defer code.Close()
	var samples []*source.Sample
	for _, e := range b.perfEvents() {
		if m := &e.Mapping; e.Kind == source.Mapped {
			code.Map(m.Start, m.End, m.Offset, m.Path)
		} else if e.Kind == source.Sampled && len(e.Sample.Windows) > 0 {
			samples = append(samples, &e.Sample)
		}
	}

	ring := make([]byte, batchSize*sampleSize)
	var snapshots [batchSize]unwind.Snapshot
	var nodes [batchSize]unwind.Node
	var results []float64
	w := unwind.NewWalker(arch.AMD64)
	for range rounds {
		var history unwind.History
		var elapsed time.Duration
		frames := 0
		w.Tree = unwind.Tree{}
		for batch := range slices.Chunk(samples, batchSize) {
			for i, s := range batch {
				stack := ring[i*sampleSize:][:len(s.Windows[0].Bytes)]
				copy(stack, s.Windows[0].Bytes)
				snapshots[i] = unwind.Snapshot{PC: s.PC, Regs: s.Regs, Memory: unwind.Windows{{Addr: s.Windows[0].Addr, Bytes: stack}}}
			}
			start := time.Now()
			for i := range batch {
				nodes[i], _ = w.Stack(&snapshots[i], code, &history)
			}
			elapsed += time.Since(start)
			for _, node := range nodes[:len(batch)] {
				for ; node != 0; node = w.Tree.Parent(node) {
					frames++
				}
			}
		}
		results = append(results, float64(elapsed)/float64(frames))
	}
	slices.Sort(results)
	return results[rounds/2]
}
