package unwind

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/unspool/unspool/arch"
)

// A Snapshot is a thread at one moment: a sample, or one thread of a core.
type Snapshot struct {
	PC uint64 // with the architecture's ThumbBit, in Thumb code
	// Returning is set if PC is a return address, as that of a parked coroutine is.
	Returning bool
	Regs      Registers
	// ThreadPointer is the base of the thread's local storage, or zero.
	ThreadPointer uint64
	Memory        Memory
}

// Registers holds the general-purpose registers whose values are known.
type Registers struct {
	Known  arch.RegSet
	Values [arch.MaxRegs]uint64
}

// Set makes value the known value of reg.
func (r *Registers) Set(reg arch.Reg, value uint64) {
	r.Values[reg] = value
	r.Known |= 1 << reg
}

// Get returns the value of reg, and whether it is known.
func (r *Registers) Get(reg arch.Reg) (uint64, bool) {
	if !r.Known.Has(reg) {
		return 0, false
	}
	return r.Values[reg], true
}

// Memory is the part of a target's memory that a Snapshot holds.
type Memory interface {
	// Window returns the captured bytes around addr. If there are none, it
	// says why: NotCaptured or NotMapped. Otherwise the Stop is Unstopped.
	Window(addr uint64) (Window, Stop)
}

// A Window is a run of bytes and the address where it starts.
type Window struct {
	Addr  uint64
	Bytes []byte
}

// Windows is a Memory made of a few windows. All else is NotCaptured.
type Windows []Window

// Window implements Memory.
func (ws Windows) Window(addr uint64) (Window, Stop) {
	for _, w := range ws {
		if addr-w.Addr < uint64(len(w.Bytes)) {
			return w, Unstopped
		}
	}
	return Window{}, NotCaptured
}

// A wordWindow is a Window that is read eight bytes at a time. The zero value
// holds nothing.
type wordWindow struct {
	addr  uint64
	bytes unsafe.Pointer
	// starts counts the addresses from which eight bytes can be read.
	starts uint64
}

func (w Window) words() wordWindow {
	return wordWindow{w.Addr, unsafe.Pointer(unsafe.SliceData(w.Bytes)), uint64(max(0, len(w.Bytes)-7))}
}

func (w wordWindow) holds(addr uint64) bool { return addr-w.addr < w.starts }

// raw returns the eight bytes at addr as a little-endian number. The window
// must hold addr: checking that again would double the cost of a read.
func (w wordWindow) raw(addr uint64) uint64 {
	return binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(w.bytes, addr-w.addr))[:])
}

// A wordFormat turns the result of wordWindow.raw into the word at that address.
type wordFormat struct {
	bigEndian bool
	unused    uint8  // bits of a uint64 that a word leaves over
	mask      uint64 // the bits of a word
}

func newWordFormat(size int, bigEndian bool) wordFormat {
	unused := uint8(64 - 8*size)
	return wordFormat{bigEndian, unused, ^uint64(0) >> unused}
}

func (f wordFormat) decode(raw uint64) uint64 {
	if f.bigEndian {
		return bits.ReverseBytes64(raw) >> (f.unused & 63)
	}
	return raw & f.mask
}

// A reader reads Memory through the window that it used last.
type reader struct {
	memory Memory
	window wordWindow
}

func (r *reader) read(addr uint64, format wordFormat) (uint64, Stop) {
	if r.window.holds(addr) {
		return format.decode(r.window.raw(addr)), Unstopped
	}
	// The word may be at the end of a window, or span two.
	var word [8]byte
	for rest := word[:8-format.unused/8]; len(rest) > 0; {
		window, stop := r.memory.Window(addr)
		if stop != Unstopped {
			return 0, stop
		}
		r.window = window.words()
		n := copy(rest, window.Bytes[addr-window.Addr:])
		rest, addr = rest[n:], addr+uint64(n)
	}
	return format.decode(binary.LittleEndian.Uint64(word[:])), Unstopped
}
