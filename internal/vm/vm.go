// Package vm says what a language runtime's plug-in is. It has three stages: a
// Plugin recognises a binary, learns its Layout, and that is attached to each
// process which maps the binary.
package vm

import (
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/unwind"
)

// A Plugin knows one language's runtime.
type Plugin struct {
	// Recognise must be quick, as it sees every binary that is mapped.
	Recognise func(*image.Image) bool
	// Learn may be slow. If it fails, stacks are walked without the plug-in.
	Learn func(*image.Image) (Layout, error)
}

// A Layout is what a Plugin has learnt from one binary.
type Layout interface {
	// Attach returns the Runtime of a process in which the binary's addresses are
	// moved up by bias.
	Attach(bias uint64) Runtime
}

// A Runtime is a Layout in one process.
type Runtime interface {
	// Holds reports whether the code at a run-time address is the runtime's.
	Holds(addr uint64) bool
	// Resume leads out of a frame of that code whose Rule Switches.
	Resume(t *unwind.Transition) unwind.Stop
	// Capture adds to a recipe the steps that copy what Resume will read.
	Capture(b *capture.Builder)
	// Tasks lists the runtime's own threads, in a process that is stopped.
	Tasks(memory unwind.Memory) ([]Task, error)
}

// A Task is a thread that a runtime schedules, such as a goroutine.
type Task struct {
	ID    uint64
	State string
	// StackStart and StackEnd tell whether some thread is running it.
	StackStart, StackEnd uint64
	// Parked is its state when it last left a thread. Its PC is zero if that is
	// not known.
	Parked unwind.Snapshot
}

// Runtimes are those of one process.
type Runtimes []Runtime

// Resume implements unwind.Resumer, for a frame whose Rule Switches.
func (rs Runtimes) Resume(t *unwind.Transition) unwind.Stop {
	for _, r := range rs {
		if r.Holds(t.Frame.PC.Lookup()) {
			return r.Resume(t)
		}
	}
	return unwind.StackSwitch
}
