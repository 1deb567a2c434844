// Package process gives the stacks of all threads of a core dump, or of a
// running process, with inlined functions and source lines.
package process

import (
	"slices"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/stopped"
	"github.com/unspool/unspool/unwind"
)

// Options say where a target's files are, and what to collect.
type Options struct {
	// Exe is the program of a core, if it is no longer where the core says.
	Exe string
	// Sysroot is a directory that holds the files of a core's machine.
	Sysroot string
	// DebugDirs are searched for debug files, besides /usr/lib/debug.
	DebugDirs []string
	// Registers asks for each Frame's Registers.
	Registers bool
}

// Stacks are those of one process.
type Stacks struct {
	Arch *arch.Arch
	// Threads has the one that crashed first, if one did. After those of the
	// kernel come the goroutines that none of them is running.
	Threads []Thread
	// Problems name the binaries that were missing or of another build, and
	// whatever else made stacks short or left frames unnamed.
	Problems []error
}

// A Thread is one stack.
type Thread struct {
	// TID is zero for a goroutine that no thread is running.
	TID  int
	Name string
	// Goroutine is the id of the one that the stack is of, or zero. State is what
	// Go's runtime says of that, such as "chan receive".
	Goroutine uint64
	State     string
	// Signal is the number of the signal that the thread died of, or zero.
	Signal int
	// Frames are innermost first.
	Frames []Frame
	// Stop is unwind.Root if the stack is complete.
	Stop unwind.Stop
}

// A Frame is a function call. An inlined one has the PC, Module, Tier and Method of
// the frame that holds its code, which is the next that is not Inlined.
type Frame struct {
	PC uint64
	// Function is demangled. It is "module+0xADDRESS" if there is no name.
	Function string
	File     string
	Line     int
	Module   string
	// Tier says how a runtime runs the function, such as "interpreted", or is "".
	Tier    string
	Inlined bool
	Method  unwind.Method
	// Registers are those whose values are known. Inlined frames have none.
	Registers []Register
}

// A Register is a register's value in a frame.
type Register struct {
	Name  string
	Value uint64
	// SavedAt is where a younger frame stored the value, or zero if it is still
	// in the processor.
	SavedAt uint64
}

// A collector walks threads, and names their frames afterwards.
type collector struct {
	Options
	arch     *arch.Arch
	code     *stopped.Code
	walker   *unwind.Walker
	walks    []walk
	problems []error
}

type walk struct {
	thread Thread // without its frames
	frames []walkedFrame
}

type walkedFrame struct {
	pc, sp    uint64
	site      unwind.Site
	method    unwind.Method
	outside   bool // of any code, so it has no site
	registers []Register
}

func newCollector(a *arch.Arch, code *stopped.Code, o Options) *collector {
	code.FindRuntimes()
	return &collector{Options: o, arch: a, code: code, walker: unwind.NewWalker(a)}
}

func (c *collector) walk(t Thread, s *unwind.Snapshot) walk {
	w := walk{thread: t}
	start := *s
	if pc := unwind.NewPC(c.arch, s.PC, s.Returning); c.code.Locate(pc).Module == nil {
		w.frames = append(w.frames, walkedFrame{pc: pc.Addr, outside: true, registers: c.registers(&unwind.Frame{Regs: s.Regs})})
		if !c.undoCall(&start) {
			w.thread.Stop = unwind.NoCode
			return w
		}
	}
	first := len(w.frames)
	w.thread.Stop = c.walker.Frames(&start, c.code, func(f *unwind.Frame) bool {
		w.frames = append(w.frames, walkedFrame{pc: f.PC.Addr, sp: f.Regs.Values[c.arch.SP], site: f.Site, method: f.Method, registers: c.registers(f)})
		return true
	})
	if first > 0 && len(w.frames) > first {
		w.frames[first].method = unwind.ByInstructions
	}
	return w
}

// undoCall serves a crash in a call through a bad pointer. If a return address
// is where a call would have just left it, s becomes the state at that call.
func (c *collector) undoCall(s *unwind.Snapshot) bool {
	a := c.arch
	value, known := s.Regs.Get(a.Link)
	if !a.HasLink {
		value, known = stopped.Word(a, s.Memory, s.Regs.Values[a.SP]), true
		s.Regs.Values[a.SP] += uint64(a.WordSize)
	}
	call, ok := c.code.IndirectCallBefore(unwind.NewPC(a, value, true))
	s.PC = call
	return known && ok
}

func (c *collector) registers(f *unwind.Frame) (list []Register) {
	if !c.Registers {
		return nil
	}
	for reg := range f.Regs.Known.All() {
		r := Register{Name: c.arch.RegName(reg), Value: f.Regs.Values[reg]}
		if f.Saved.Has(reg) {
			r.SavedAt = f.SavedAt[reg]
		}
		list = append(list, r)
	}
	return list
}

func (c *collector) finish() *Stacks {
	c.code.Runtimes.Close()
	c.code.Prepare()
	stacks := &Stacks{Arch: c.arch}
	named := map[unwind.Site]stopped.Naming{}
	for _, w := range c.walks {
		t := w.thread
		t.Frames = make([]Frame, 0, len(w.frames)+len(w.frames)/2)
		for _, f := range w.frames {
			n, known := named[f.site]
			if f.outside {
				n = stopped.Naming{Positions: []stopped.Position{{Function: "??"}}}
			} else if !known {
				n = c.code.Name(f.site)
				named[f.site] = n
			}
			for i, p := range n.Positions {
				t.Frames = append(t.Frames, Frame{f.pc, p.Function, p.File, p.Line, n.Module, n.Tier, i < len(n.Positions)-1, f.method, nil})
			}
			t.Frames[len(t.Frames)-1].Registers = f.registers
		}
		stacks.Threads = append(stacks.Threads, t)
	}
	stacks.Problems = slices.Concat(c.problems, c.code.Problems())
	return stacks
}
