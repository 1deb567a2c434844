// Package unwind walks call stacks.
//
// A [Walker] takes a [Snapshot] of a thread and asks a [Code] for the [Rule] at
// each pc. It has two gears. [Walker.Frames] is the precise one: it tracks every
// callee-saved register and the address where it was saved. [Walker.Stack] is
// the fast one: it tracks only the pc, sp, fp and link register, and interns the
// result in a [Tree]. Both give the same frames.
//
// The package does no I/O, and knows no file format, table format or runtime.
package unwind

import (
	"sync/atomic"

	"github.com/unspool/unspool/arch"
)

// A PC is a position in a frame's code.
type PC struct {
	Addr uint64
	// Returning is set when Addr follows a call. It is clear for the innermost
	// frame and for a frame that a signal interrupted.
	Returning bool
	// Thumb is set for Thumb code, on arm.
	Thumb bool
}

// NewPC returns the PC of a return address or of a Snapshot's pc, either of
// which may hold more than an address.
func NewPC(a *arch.Arch, value uint64, returning bool) PC {
	return PC{value & a.CodeMask &^ a.ThumbBit, returning, value&a.ThumbBit != 0}
}

// Value returns pc as a register would hold it.
func (pc PC) Value() uint64 {
	if pc.Thumb {
		return pc.Addr | 1
	}
	return pc.Addr
}

// Lookup returns the address whose tables describe the frame. A call that never
// returns can be a function's last instruction, so its return address may
// already belong to the next function.
func (pc PC) Lookup() uint64 {
	if pc.Returning {
		return pc.Addr - 1
	}
	return pc.Addr
}

// A Site is a Code's own name for a pc. The walker only compares Sites, so one
// instruction of a library can be one Site in every process that maps it.
type Site uint32

// An Epoch names the code of one address space, for as long as none of it is
// removed or replaced. See [NewEpoch].
type Epoch uint64

// Code is the executable memory of an address space at one moment.
type Code interface {
	// Epoch tells the walker which of its earlier lookups still hold.
	Epoch() Epoch
	// Lookup returns the Site of pc and the Rule that leads to its caller, or
	// a nil Rule if no code is there. The Rule must never change afterwards.
	Lookup(pc PC) (Site, *Rule)
	// FollowsCall reports whether a call instruction ends at pc. The walker
	// accepts the result of a guessing Rule only if so.
	FollowsCall(pc PC) bool
}

var lastEpoch atomic.Uint64

// NewEpoch returns an Epoch that was never returned before. A Code needs one
// for each address space, and another whenever code in it is removed or
// replaced. Adding code at an unused address needs none.
func NewEpoch() Epoch { return Epoch(lastEpoch.Add(1)) }
