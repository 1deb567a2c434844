package dart

import (
	"slices"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/vm"
)

// Snapshot is the plug-in for an AOT snapshot. Only arm64 needs one, where sp is not
// at the stack that is in use.
var Snapshot = vm.Plugin{
	Recognise: func(im *image.Image) bool { return im.IsDartSnapshot() && im.Arch().Family == arch.FamilyARM64 },
	Learn: func(im *image.Image) (vm.Layout, error) {
		segments := im.Layout().Segments
		if i := slices.IndexFunc(segments, func(s image.Segment) bool { return s.Executable }); i >= 0 {
			return text{uint64(segments[i].Start), uint64(segments[i].End)}, nil
		}
		return text{}, nil
	},
}

// A text is the range of a snapshot's code.
type text struct{ start, end uint64 }

// Attach implements vm.Layout.
func (t text) Attach(bias uint64, _ vm.Target) vm.Runtime { return text{t.start + bias, t.end + bias} }

// Holds implements vm.Runtime. The Image has all the Rules.
func (text) Holds(uint64) bool { return false }

// Capture implements vm.Capturer. Dart's stack pointer is scratch where C enters and is
// called, and is then not between sp and fp.
func (t text) Capture(b *capture.Builder) {
	low, high, done := b.Var(), b.Var(), b.Label()
	b.Set(low, capture.Zero, int64(t.start))
	b.Set(high, capture.Zero, int64(t.end))
	b.IfOutside(capture.PC, low, high, done)
	b.Register(low, flow.DartStackARM64)
	b.Register(high, b.Arch.FP)
	b.IfOutside(low, capture.SP, high, done)
	b.Set(capture.SP, low, 0)
	b.Mark(done)
}
