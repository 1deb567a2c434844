package unwind

import "github.com/unspool/unspool/arch"

// MaxDepth is the most frames that a walk returns. An 8 MB stack of the
// smallest aligned frames has half as many.
const MaxDepth = 1 << 20

// A Walker walks the stacks of one architecture, for any number of processes.
// It is not safe for concurrent use.
type Walker struct {
	// Tree holds the stacks that Stack has returned.
	Tree Tree

	arch  *arch.Arch
	word  wordFormat
	cache pcCache

	fresh   []freshFrame // scratch for the fast gear
	sites   []Site       // scratch for interning a precise walk
	precise preciseWalk
}

// NewWalker returns a Walker for code of architecture a.
func NewWalker(a *arch.Arch) *Walker {
	w := &Walker{arch: a, word: newWordFormat(a.WordSize, a.BigEndian), cache: pcCache{arch: a}}
	w.cache.reset()
	return w
}
