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
	Attach(bias uint64, target Target) Runtime
}

// A Runtime is a Layout in one process. It does its work by also being some of
// these: a Capturer, Switcher, Scheduler, JIT or unwind.Rescuer.
type Runtime interface {
	// Holds reports whether the code at a run-time address, in the runtime's own
	// binary, has frames that the runtime knows better than the tables do.
	Holds(addr uint64) bool
}

// A Capturer needs more of a sample than the stack.
type Capturer interface {
	// Capture adds to a recipe the steps that copy what walks will read.
	Capture(b *capture.Builder)
}

// A LateCapturer is a Capturer that needs nothing until some walks have failed.
type LateCapturer interface {
	Capturer
	// Revision is zero until then, and grows whenever Capture would add other steps.
	Revision() int
}

// A Switcher moves between stacks.
type Switcher interface {
	// Resume leads out of a frame that it Holds, and whose Rule Switches.
	Resume(t *unwind.Transition) unwind.Stop
}

// A Scheduler has threads of its own.
type Scheduler interface {
	// Tasks lists them, in a process that is stopped.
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
