package vm

import (
	"iter"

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
	// Note tells the user what was lost, once for each text.
	Note(text string)
}

// A Mapping is executable memory.
type Mapping struct {
	Start, End, Offset uint64
	Path               string
	// Image is nil unless a binary is mapped.
	Image *image.Image
}
