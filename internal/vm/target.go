package vm

import (
	"iter"
	"slices"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
)

// A Target is a process, as its runtimes may look at it. Nothing that it holds
// can be trusted.
type Target interface {
	Arch() *arch.Arch
	// Read fills as much of p as it can, and returns how much that was. Unless the
	// Sample is Stopped, the process has run on since, and may be gone.
	Read(addr uint64, p []byte) int
	// Mappings yields its executable memory.
	Mappings() iter.Seq[Mapping]
	// Now is the time on the clock of samples, or zero if they are not being taken now.
	Now() time.Duration
	// Note tells the user what was lost, once for each text.
	Note(text string)
	// Origin is nil if nothing is known of the machine.
	Origin() Origin
	// Renamed says that a Spot has other Code and Positions than it was returned
	// with. It may have no Positions, and is then named by its address.
	Renamed(*Spot)
}

// A Mapping is executable memory.
type Mapping struct {
	Start, End, Offset uint64
	Path               string
	// Image is nil unless a binary is mapped.
	Image *image.Image
	// Inherited is set if it is known to be a copy of the parent's.
	Inherited bool
	// Generated opens the library that perf inject has made of some code, for the
	// caller to close. It is nil for any other mapping.
	Generated func() (*image.Image, error)
}

// Bias returns how far the addresses of the Image are moved up. It fails for a mapping
// that lacks the start of the binary's code: that is the rest, or a second view of a part.
func (m *Mapping) Bias() (uint64, bool) {
	segments := m.Image.Layout().Segments
	first := slices.IndexFunc(segments, func(s image.Segment) bool { return s.Executable })
	bias, ok := m.Image.Bias(m.Start, m.End, image.Offset(m.Offset))
	return bias, ok && uint64(segments[first].Offset) >= m.Offset
}
