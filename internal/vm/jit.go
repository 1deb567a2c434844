package vm

import (
	"cmp"
	"fmt"
	"path"
	"time"

	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/unwind"
)

// A JIT knows frames that no binary describes: those of generated code, and of
// interpreted functions.
type JIT interface {
	// Identify fills in what it knows of a frame's Spot and Rule. What another JIT
	// has set already stands.
	Identify(f *Frame)
}

// A Chainer is a JIT with a calling convention of its own, in which callees may
// remove their arguments, and keep no register but fp.
type Chainer interface {
	JIT
	KeepsOnlyFP()
}

// A Protocol is a JIT that goes by what the process says of its code. That may come
// late, so it can rename the Spots that it has returned.
type Protocol interface {
	JIT
	// FollowsCall is that of unwind.Code, if the Protocol knows the code before the Frame's PC.
	FollowsCall(f *Frame) (follows, known bool)
	// Close gives the Spots their last names.
	Close()
}

// A Dialect is what a runtime knows of code that only a Protocol has names for. Such a
// runtime must write its announcements through no buffer.
type Dialect interface {
	// Module is that of its Code.
	Module() string
	// ParseName takes the tier out of a name, so that a function's versions add up.
	ParseName(name string) (f Function, tier string)
	// RunsEarly reports whether code of a name may be announced only after it has started.
	RunsEarly(name []byte) bool
	// Rule reads the way out of a frame off its instructions.
	Rule(code *flow.Analyzer, pc unwind.PC) unwind.Rule
	// Inlines returns what gives the Positions of an address in some Code. It does not
	// wait, but returns nil for as long as they are not known.
	Inlines(code *Code) func(addr uint64) []Position
	// Hint tells the user how to have the code announced. It may be "".
	Hint() string
}

// A Sample is the moment that a stack is of.
type Sample struct {
	// Time is on the source's clock, and is zero for a core or a debugger's stop.
	Time time.Duration
	// Stopped is set if the thread has not run since, so that Target.Read still
	// shows what it saw.
	Stopped bool
	// Step tells a debugger's stops apart.
	Step int
}

// A Frame is a question to a JIT, and its answer.
type Frame struct {
	Sample
	// PC is where the frame is. A JIT may change it to the address of the same code
	// in its binary, for a frame in a copy of that.
	PC unwind.PC
	// InBinary is set if PC is in the runtime's binary. Where that is mapped more
	// than once, PC is the address in the mapping that the runtime was attached to.
	InBinary bool
	// Generated is the mapping that holds PC, if perf inject has made that. It has no Image.
	Generated *Mapping
	// Walk has the frame's registers and the sample's memory. It is nil for a pc
	// that another tool has found.
	Walk *unwind.Transition

	// Spot is nil if the frame is to be named by its address.
	Spot *Spot
	// Rule is nil if the frame is to be left as any other code at its address.
	Rule *unwind.Rule
	// Dialect is set by a JIT that leaves its frame to the Protocols.
	Dialect Dialect
	Wishes
}

// Wishes are what a JIT asks of the source of samples.
type Wishes struct {
	// Within, unless it is zero, is how soon the next samples should be walked, as
	// what they refer to may not last.
	Within time.Duration
	// NewRecipe is set when a Capturer would add other steps than it last did.
	NewRecipe bool
}

// A Spot is a place in some Code. A JIT returns the same one each time.
type Spot struct {
	Code *Code
	// PC is zero in interpreted code.
	PC unwind.PC
	// Positions are the inlined functions, innermost first, and then the Code's own.
	Positions []Position
	// Site is for whoever walks, to keep its own name for the Spot in.
	Site unwind.Site
}

// Placeholder returns a Spot that stands for any code of which only a name is known.
func Placeholder(module, name string) *Spot {
	function := Function{Name: name}
	return &Spot{Code: &Code{Module: module, Function: function}, Positions: []Position{{Function: function}}}
}

// A Position is a line of a Function.
type Position struct {
	Function Function
	File     string
	Line     int
}

// A Function is one of the source code. Equal ones add up, whatever Code they became.
type Function struct {
	Name string
	// These say where it is declared, as far as that is known.
	File         string
	Line, Column int
}

// Anonymous returns the name of a Function that has none. Its file may be "" too.
func Anonymous(file string, line int) string {
	return fmt.Sprintf("(anonymous %s:%d)", path.Base(cmp.Or(file, "eval")), line)
}

// Code is one version of a Function. It never changes, and outlives the original.
type Code struct {
	// Module stands for the runtime, as "[v8]" does.
	Module   string
	Function Function
	// Tier is the part of the runtime that made or runs it, if that is known.
	Tier string
	// Start and End are zero for interpreted code.
	Start, End uint64
	// Bytes are the instructions, or nil if they could not be had.
	Bytes []byte
	// LocalCalls is set if a call from it to past its Start makes no frame.
	LocalCalls bool
	// ID is for whoever walks, as Spot.Site is.
	ID uint32
}
