package space

import (
	"testing"

	"pgregory.net/rapid"
)

func TestEachAddressHoldsWhatWasMappedThereLast(t *testing.T) {
	type cell struct {
		code   int
		offset uint64
	}
	check := func(t *rapid.T, s *Space[int], model [32]cell) {
		for addr, want := range model {
			var got cell
			if m := s.Find(uint64(addr)); m != nil {
				got = cell{m.Code, m.Offset + uint64(addr) - m.Start}
			}
			if got != want {
				t.Fatalf("address %d holds %v, want %v", addr, got, want)
			}
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		s := New[int]()
		var model [32]cell
		for code := 1; code < 12; code++ {
			child, childModel, epoch := s.Fork(0), model, s.Epoch()
			start := rapid.Uint64Range(0, 30).Draw(t, "start")
			end := rapid.Uint64Range(start+1, 31).Draw(t, "end")
			replaced := false
			for addr := start; addr < end; addr++ {
				replaced = replaced || model[addr].code != 0
				model[addr] = cell{code, 100 + addr - start}
			}
			ended := s.Map(Mapping[int]{Start: start, End: end, Offset: 100, Code: code})
			if replaced != (s.Epoch() != epoch) || replaced != (len(ended) > 0) || child.Epoch() == epoch {
				t.Fatalf("replaced is %v, but %d mappings ended and the epoch went from %d to %d", replaced, len(ended), epoch, s.Epoch())
			}
			check(t, s, model)
			check(t, child, childModel)
		}
	})
}
