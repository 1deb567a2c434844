//go:build linux

package bpf

import (
	"unsafe"

	"github.com/unspool/unspool/internal/capture"
)

// state is the start of the memory that the program shares with the reader, on
// each CPU. A ring of bytes follows it, at ringOffset.
//
// Positions in the ring only grow, and are taken modulo its size. A sample is a
// header, and then for each window a windowHeader and its bytes. Bytes that would
// cross the end of the ring start at its beginning, so every window is in one
// piece. Headers may hang over the end.
type state struct {
	// The program has written up to head, and nothing before floor is in use.
	head, floor uint64
	lost        uint64
	_           [5]uint64
	// The reader is done with all before tail.
	tail uint64
	_    [7]uint64

	// The rest is the program's own, for the sample that it is taking.
	header   header
	position uint64
	outcome  uint64
	next     uint64 // step
	run      uint64 // steps
	// A Copy goes on for a page at a time.
	copyFrom, copyTo, copyLeft uint64
	vars                       [capture.Vars]uint64
	registers                  [maxRegisters]uint64
}

// The outcomes of a sample.
const (
	kept = iota
	thinnedOut
	ringFull
)

type header struct {
	// The kernel stamps its own half of the sample just before began, or just after ended.
	began, ended  uint64
	pc, sp        uint64
	threadPointer uint64
	// stands is the number of samples that this one stands for.
	stands uint64
	flags  uint64
	end    uint64 // the position of the next sample
	key    uint64 // by which its recipe was looked up
}

// The flags of a header.
const (
	hasNoMemory = 1 << iota
	hasGaps
	isTooDeep
)

// foreignKey marks the key of a process whose pid the program could not tell, as it
// is in a namespace below ours. The rest is its pid in the first namespace.
const foreignKey = 1 << 30

type windowHeader struct{ addr, size uint64 }

// step is a capture.Step as the program reads it. An op of zero ends a recipe.
type step struct {
	op, a, b, c uint8
	_           uint32
	n           int64
}

type recipe [capture.MaxSteps]step

const (
	maxRegisters = 64
	ringOffset   = capture.PageSize
	// overhang also lets the verifier see that a page fits at any offset.
	overhang = capture.PageSize

	// thinningUnit is the most that a sample copies on average. One that is n
	// times larger is taken one time in n, and stands for n.
	thinningUnit = 128 << 10
	// headroom is what a window must leave of the ring for the others.
	headroom = 128 << 10
)

// at returns the offset of a field of template.
func at(field *uint64) int16 {
	return int16(uintptr(unsafe.Pointer(field)) - uintptr(unsafe.Pointer(&template)))
}

var template state
