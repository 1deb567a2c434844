// Package source defines what every source of samples tells the pipeline.
package source

import (
	"slices"
	"time"

	"github.com/unspool/unspool/unwind"
)

// A Sink receives events in the order in which they happened.
type Sink interface {
	// Handle must not keep e, or anything that e points to. See Event.Clone.
	Handle(e *Event)
	// Idle says that the source has nothing more for now.
	Idle()
	// Tick follows Idle once in each TickPeriod, and at the end, with the
	// number of samples lost so far.
	Tick(lost uint64)
}

// TickPeriod is how long an event can wait in a source.
const TickPeriod = 500 * time.Millisecond

// A Kind is a kind of Event.
type Kind uint8

// The kinds of Event.
const (
	Sampled Kind = iota + 1
	Mapped       // executable memory appeared, in place of whatever was there
	Forked       // a thread or process was created
	Execed       // a process started another program
	Renamed      // a thread changed its name
	Exited       // a thread ended
	Missed       // some events other than samples were lost
)

// An Event is something that happened to a thread.
type Event struct {
	Kind     Kind
	Time     time.Duration // on a clock of the source's own
	PID, TID int

	Sample               Sample  // for Sampled
	Mapping              Mapping // for Mapped
	ParentPID, ParentTID int     // for Forked
	Name                 string  // for Execed and Renamed
}

// A Sample is a thread's state, before it is walked.
type Sample struct {
	Weight uint64
	// Kernel holds the pcs of the kernel's frames, innermost first.
	Kernel []uint64
	User   UserState
	PC     uint64
	Regs   unwind.Registers
	Stack  unwind.Window
}

// A UserState says whether a Sample has the state of user code.
type UserState uint8

// The values of UserState.
const (
	NoUser      UserState = iota // the thread has none
	NativeUser                   // it is of the source's architecture
	ForeignUser                  // it is of another, as in a 32-bit process
)

// A Mapping is executable memory.
type Mapping struct {
	Start, End, Offset uint64
	// Path is as the process saw it, or a name such as "[vdso]".
	Path string
	// The file is identified by its raw BuildID if that is set, or else by
	// its Inode and, unless that is zero, its Generation.
	BuildID           string
	Inode, Generation uint64
}

// Clone returns a copy of e that shares no memory with the source.
func (e *Event) Clone() *Event {
	clone := *e
	if e.Kind == Sampled {
		clone.Sample.Kernel = slices.Clone(e.Sample.Kernel)
		clone.Sample.Stack.Bytes = slices.Clone(e.Sample.Stack.Bytes)
	} else {
		clone.Sample = Sample{}
	}
	return &clone
}
