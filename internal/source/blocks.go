package source

import "github.com/unspool/unspool/unwind"

// Blocks is an unwind.Memory that reads a block at a time, and keeps each.
type Blocks struct {
	// Read fills as much of p as it can, and returns how much that was.
	Read func(addr uint64, p []byte) int
	// Size is a power of two, and at most a page.
	Size uint64

	blocks map[uint64][]byte
}

// Window implements unwind.Memory.
func (b *Blocks) Window(addr uint64) (unwind.Window, unwind.Stop) {
	const overlap = 16 // so that no instruction is cut in two
	start := addr &^ (b.Size - 1)
	block, known := b.blocks[start]
	if !known {
		block = make([]byte, b.Size+overlap)
		n := b.Read(start, block)
		if n == 0 { // which is how some readers fail a part
			n = b.Read(start, block[:b.Size])
		}
		if block = block[:n]; b.blocks == nil {
			b.blocks = map[uint64][]byte{}
		}
		b.blocks[start] = block
	}
	if addr-start >= uint64(len(block)) {
		return unwind.Window{}, unwind.NotMapped
	}
	return unwind.Window{Addr: start, Bytes: block}, unwind.Unstopped
}

// Forget drops the blocks that start below an address.
func (b *Blocks) Forget(below uint64) {
	for start := range b.blocks {
		if start < below {
			delete(b.blocks, start)
		}
	}
}
