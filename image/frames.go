package image

import (
	"strings"

	"github.com/unspool/unspool/internal/format/gopcln"
	"github.com/unspool/unspool/internal/names"
)

// A Frame is a source position in a function.
type Frame struct {
	// Function is the linker's name; see Name. It is "" in stripped code.
	Function string
	// File is "" and Line is zero where they are not known.
	File string
	Line int
	// Decl is the same for every copy and part of one source function.
	Decl Decl
}

// A Decl identifies a source function within a binary. File and Line are where
// it is declared, as far as that is known and needed to tell it from others.
type Decl struct {
	Name string
	File string
	Line int
}

// Name returns the function's name as source code spells it.
func (f Frame) Name() string { return names.Demangle(f.Function) }

// Frames appends to frames the functions that addr is in: any inlined ones,
// innermost first, and then the one that holds the code. It appends nothing if
// no table knows addr. To name a return address, pass the address before it.
func (im *Image) Frames(frames []Frame, addr Addr) []Frame {
	result := frames
	if !im.guard(func() { result = im.appendFrames(frames, uint64(addr)) }) {
		return frames
	}
	return result
}

func (im *Image) appendFrames(frames []Frame, addr uint64) []Frame {
	if f, ok := im.goFunc(addr); ok {
		for frame := range f.Frames(addr) {
			name := strings.Clone(frame.Function)
			frames = append(frames, Frame{name, strings.Clone(frame.File), frame.Line, Decl{Name: name}})
		}
		return frames
	}

	first := len(frames)
	for f := range im.lines.get().Frames(addr) {
		frames = append(frames, Frame{f.Function, f.File, f.Line, Decl{f.Function, f.DeclFile, f.DeclLine}})
	}
	if len(frames) == first || frames[len(frames)-1].Function == "" {
		im.fetchedSymbols.get()
		symbol, ok := im.symbol(addr)
		if !ok {
			return frames
		}
		if im.isDart {
			frames = frames[:first] // the last line of a function runs on over the stubs after it
		}
		if len(frames) == first {
			frames = append(frames, Frame{File: symbol.File})
		}
		frames[len(frames)-1].Function, frames[len(frames)-1].Decl = symbol.Name, symbol.Decl()
	}
	// The binary's own symbol tells a part or a clone from its original. Among
	// aliases, the last is the one that llvm-symbolizer picks.
	if own, _ := im.ownSymbols.get().Find(addr); own.Sized {
		frames[len(frames)-1].Function = strings.Clone(own.Last)
	}
	return frames
}

// Decl identifies the function that s is a piece of, by its symbol alone.
func (s Symbol) Decl() Decl { return Decl{Name: names.Original(s.Name), File: s.File} }

// goFunc leaves out the C functions that the Go linker lists without any tables.
func (im *Image) goFunc(addr uint64) (gopcln.Func, bool) {
	f, ok := im.goTable.get().Find(addr)
	if ok {
		_, ok = f.FrameSize(addr)
	}
	return f, ok
}

// Prepare loads, on every core, what Frames will need for addrs. It is never
// required, but is quicker for many addresses, and does all the waiting.
func (im *Image) Prepare(addrs []Addr) {
	im.guard(func() {
		var native []uint64
		for _, addr := range addrs {
			if _, isGo := im.goFunc(uint64(addr)); !isGo {
				native = append(native, uint64(addr))
			}
		}
		if len(native) == 0 {
			return
		}
		symbolsLoaded := make(chan bool)
		go func() { symbolsLoaded <- im.guard(func() { im.ownSymbols.get(); im.fetchedSymbols.get() }) }()
		defer func() { <-symbolsLoaded }()
		im.lines.get().Prepare(native)
	})
}
