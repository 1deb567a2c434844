package stopped

import (
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/vm"
)

// A target is the vm.Target of a Code.
type target struct{ code *Code }

func (t target) Arch() *arch.Arch  { return t.code.arch }
func (t target) Origin() vm.Origin { return t.code.Origin }

func (target) Now() time.Duration { return 0 }

// Renamed has nothing to do, as Spots are read after the last walk.
func (target) Renamed(*vm.Spot) {}

func (t target) Read(addr uint64, p []byte) (n int) {
	for n < len(p) {
		next := t.code.text.At(addr + uint64(n))
		if len(next) == 0 {
			break
		}
		n += copy(p[n:], next)
	}
	return n
}

func (t target) Note(text string) {
	if !slices.ContainsFunc(t.code.problems, func(err error) bool { return err.Error() == text }) {
		t.code.problems = append(t.code.problems, errors.New(text))
	}
}

func (t target) Mappings() iter.Seq[vm.Mapping] {
	return func(yield func(vm.Mapping) bool) {
		for m := range t.code.space.All() {
			if !yield(vm.Mapping{Start: m.Start, End: m.End, Offset: m.Offset, Path: m.Code.Path, Image: m.Code.Image()}) {
				return
			}
		}
	}
}
