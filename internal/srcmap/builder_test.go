package srcmap

import (
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

func TestTheLatestScopeThatCoversAnAddressWins(t *testing.T) {
	var b Builder
	rapid.Check(t, func(t *rapid.T) {
		b.Reset()
		var want [64]string
		for i := range rapid.IntRange(0, 12).Draw(t, "scopes") {
			name := strconv.Itoa(i)
			scope := b.Scope(0, b.Func(name, 0, 0), 0, 0)
			for range rapid.IntRange(0, 3).Draw(t, "ranges") {
				start := rapid.Uint32Range(0, 60).Draw(t, "start")
				end := rapid.Uint32Range(start+1, 62).Draw(t, "end")
				b.Range(scope, start, end)
				for addr := start; addr < end; addr++ {
					want[addr] = name
				}
			}
		}
		table, err := b.Table()
		if err != nil {
			t.Fatal(err)
		}
		var got [64]string
		for addr := range got {
			for frame := range table.Frames(Offset(addr)) {
				got[addr] = frame.Function
			}
		}
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
