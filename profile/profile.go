// Package profile holds recorded samples with everything needed to read them,
// and reads and writes the file format that docs/format.md describes.
//
// A profile is a set of tables. An ID is an index into its table, and entry
// zero of each is empty and means "none". The package knows nothing of binaries
// or processes.
package profile

import (
	"fmt"
	"path"
	"time"

	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/unwind"
)

type (
	// A ModuleID is an index into Profile.Modules.
	ModuleID uint32
	// A FunctionID is an index into Profile.Functions.
	FunctionID uint32
	// A CodeID is an index into Profile.Code.
	CodeID uint32
	// A LocationID is an index into Profile.Locations.
	LocationID uint32
	// A StackID is an index into Profile.Stacks.
	StackID uint32
	// A ProcessID is an index into Profile.Processes.
	ProcessID uint32
	// A ThreadID is an index into Profile.Threads.
	ThreadID uint32
	// A MappingID is an index into Profile.Mappings.
	MappingID uint32
)

// A Profile is one recording.
type Profile struct {
	Header
	Progress
	// Notes tell of what limited the recording, such as a missing debug file.
	Notes []string
	// Unfinished is nil if the recorder closed the file, and else says why the
	// profile ends early. What it holds is still right.
	Unfinished error

	Modules   []Module
	Functions []Function
	Code      []Code
	Locations []Location
	Stacks    []Stack
	Processes []Process
	Threads   []Thread
	Mappings  []Mapping
	// Samples are in the order in which they were read, and have no entry zero.
	Samples []Sample
}

// A Header says what was recorded, and how.
type Header struct {
	Command []string
	Start   time.Time
	Arch    string
	Event   string // such as "cpu-clock"
	Unit    Unit   // of each sample's Weight
	Rate    int    // samples a second that were asked for
	Kernel  bool   // whether time in the kernel was sampled
	// Sampler is how samples were taken, such as "bpf", or "" if that is not known.
	Sampler string
}

// WallClock is the Event of a profile in which waiting counts as running does.
const WallClock = "wall"

// A Unit is what a sample's weight counts.
type Unit string

// The units.
const (
	Nanoseconds Unit = "nanoseconds"
	Cycles      Unit = "cycles"
	Events      Unit = "events"
)

// Progress is how far a recording got.
type Progress struct {
	Duration time.Duration
	// Lost counts the samples that were taken but could not be read in time.
	Lost uint64
}

// A Module is a binary, or another home of code.
type Module struct {
	Path    string
	BuildID string // in hex
	Kind    ModuleKind
}

// A ModuleKind says what kind of code a Module holds.
type ModuleKind uint8

// The kinds of Module.
const (
	Native    ModuleKind = iota // addresses are link-time ones
	Kernel                      // addresses are run-time ones
	Anonymous                   // memory with no file; addresses are run-time ones
	Missing                     // a file that could not be read; addresses are offsets in it
	Managed                     // what a runtime interprets or has compiled; addresses are run-time ones
)

// Name returns the module's file name.
func (m *Module) Name() string { return path.Base(m.Path) }

// Unnamed returns what stands for the name of the function at addr in a module.
func Unnamed(modulePath string, addr uint64) string {
	return fmt.Sprintf("%s+%#x", path.Base(modulePath), addr)
}

// A Function is a function of the source code, however many pieces of machine
// code it became.
type Function struct {
	// Symbol is the linker's name; see Name.
	Symbol string
	Module ModuleID
	// File and Line are where it is declared, if that is known.
	File string
	Line int
	// Pieces are the function's code that samples passed through. Read fills it.
	Pieces []Piece
}

// Name returns the function's name as source code spells it.
func (f *Function) Name() string { return names.Demangle(f.Symbol) }

// Names returns the Name of every function, by FunctionID.
func (p *Profile) Names() []string {
	all := make([]string, len(p.Functions))
	for id := range all {
		all[id] = p.Functions[id].Name()
	}
	return all
}

// A Piece is Code that belongs to a Function, or that it was inlined into.
type Piece struct {
	Code    CodeID
	Inlined bool
}

// Code is one contiguous range of instructions: a function, its cold part, or a
// specialised copy of it. A JIT's code is there whether or not it has since died.
type Code struct {
	Function   FunctionID
	Symbol     string // such as "parse.cold"; "" in stripped code
	Start, End uint64 // addresses in the function's Module; zeros if it is interpreted
	// Tier is the part of a runtime that made or ran it, such as "turbofan", or "".
	Tier string
	// Bytes are the instructions, if a sample caught one of them running, or if
	// a JIT made them.
	Bytes []byte
}

// A Location is a pc in a Module.
type Location struct {
	Module ModuleID
	PC     unwind.PC
	// Method is how the caller of a frame at this Location was found.
	Method unwind.Method
	Code   CodeID
	// Frames are the inlined functions, innermost first, and then the function
	// that holds the code. There is always at least one.
	Frames []Frame
}

// A Frame is a source position in a Function.
type Frame struct {
	Function FunctionID
	File     string
	Line     int
}

// A Stack is a Location and the Stack that called it. Parents come first.
type Stack struct {
	Parent   StackID
	Location LocationID
}

// A Process is one program that a pid ran. Each exec starts another.
type Process struct {
	PID  int
	Name string
}

// A Thread belongs to one Process. Its Name is the last one that it had.
type Thread struct {
	Process ProcessID
	TID     int
	Name    string
}

// A Mapping says where a Process had a Module's sampled code, and when.
type Mapping struct {
	Process    ProcessID
	Module     ModuleID
	Start, End uint64
	// Bias is what to add to an address of the Module to get the run-time one.
	Bias uint64
	// Until is zero if the code was still there when the recording ended.
	Since, Until time.Duration
}

// A Sample is one thread's stack at one moment.
type Sample struct {
	Time   time.Duration // since the recording started
	Weight uint64        // how much of the event the sample stands for
	Thread ThreadID
	Stack  StackID
	// Stop is unwind.Root if the stack is complete.
	Stop unwind.Stop
}

func newProfile() *Profile {
	return &Profile{
		Modules: []Module{{}}, Functions: []Function{{}}, Code: []Code{{}}, Locations: []Location{{}},
		Stacks: []Stack{{}}, Processes: []Process{{}}, Threads: []Thread{{}}, Mappings: []Mapping{{}},
	}
}

// complete derives what the file does not store.
func (p *Profile) complete() {
	type owned struct {
		function FunctionID
		piece    Piece
	}
	seen := make(map[owned]bool, len(p.Code))
	for id := 1; id < len(p.Locations); id++ {
		loc := &p.Locations[id]
		if len(loc.Frames) == 0 { // the recorder died before it had the name
			symbol := Unnamed(p.Modules[loc.Module].Path, loc.PC.Lookup())
			loc.Frames = []Frame{{Function: add[FunctionID](&p.Functions, Function{Symbol: symbol, Module: loc.Module})}}
		}
		for i, frame := range loc.Frames {
			o := owned{frame.Function, Piece{loc.Code, i < len(loc.Frames)-1}}
			if loc.Code != 0 && !seen[o] {
				seen[o] = true
				p.Functions[o.function].Pieces = append(p.Functions[o.function].Pieces, o.piece)
			}
		}
	}
}

func add[ID ~uint32, T any](table *[]T, entry T) ID {
	*table = append(*table, entry)
	return ID(len(*table) - 1)
}
