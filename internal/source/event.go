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
	Noted        // the source has something to tell the user
)

// An Event is something that happened to a thread.
type Event struct {
	Kind     Kind
	Time     time.Duration // on a clock of the source's own
	PID, TID int

	Sample               Sample  // for Sampled
	Mapping              Mapping // for Mapped
	ParentPID, ParentTID int     // for Forked
	Name                 string  // for Execed and Renamed, and the text of Noted
	// KeepsCode is set for an Execed that may be a mere change of name.
	KeepsCode bool
}

// A Sample is a thread's state, before it is walked.
type Sample struct {
	Weight uint64
	// Kernel holds the pcs of the kernel's frames, innermost first.
	Kernel []uint64
	User   UserState

	PC            uint64
	Regs          unwind.Registers
	ThreadPointer uint64
	// ModeUnknown is set if PC lacks its Thumb bit.
	ModeUnknown bool
	Windows     unwind.Windows
	// Gaps is set if pages that could not be read stand in Windows as zeros.
	Gaps bool
	// Live, if set, is used in place of Windows. The thread is then still stopped.
	Live unwind.Memory

	// Chain holds the pcs of a Chained sample, innermost first.
	Chain []uint64
}

// A UserState says whether a Sample has the state of user code.
type UserState uint8

// The values of UserState.
const (
	NoUser      UserState = iota // the thread has none
	NativeUser                   // it is of the source's architecture
	ForeignUser                  // it is of another, as in a 32-bit process
	Chained                      // the recorder has followed frame pointers
	OnlyPC                       // no stack was recorded
	Unchanged                    // it is as in the thread's last sample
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
	s := &clone.Sample
	if e.Kind != Sampled {
		*s = Sample{}
	}
	s.Kernel, s.Chain, s.Windows = slices.Clone(s.Kernel), slices.Clone(s.Chain), slices.Clone(s.Windows)
	for i := range s.Windows {
		s.Windows[i].Bytes = slices.Clone(s.Windows[i].Bytes)
	}
	return &clone
}

// Size returns about how much memory a Clone takes.
func (e *Event) Size() int {
	size := 512
	if e.Kind == Sampled {
		for _, w := range e.Sample.Windows {
			size += len(w.Bytes)
		}
	}
	return size
}
