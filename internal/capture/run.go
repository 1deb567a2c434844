package capture

import (
	"encoding/binary"
	"slices"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/unwind"
)

// PageSize is the unit in which memory can be unreadable.
const PageSize = 4096

// A Target is a thread that is stopped.
type Target interface {
	// Read fills as much of p as it can, and returns how much that was.
	Read(addr uint64, p []byte) int
	// ReadAll is Read for several windows, whose Bytes it cuts to what was read.
	ReadAll(windows []unwind.Window)
	// RegionEnd returns the end of the mapping that holds addr, or zero.
	RegionEnd(addr uint64) uint64
}

// A Runner runs Recipes in Go, as the bpf sampler does in the kernel.
type Runner struct {
	// Windows is what has been copied since Reset.
	Windows unwind.Windows
	buffer  []byte

	// ahead has been read on the chance that it will be copied, and in that order.
	ahead     []unwind.Window
	nextAhead int
}

// A Range is some memory.
type Range struct {
	Addr uint64
	Size int
}

// small is the size of the largest copy that is worth reading ahead.
const small = 256

// Reset starts a sample, which reuses the memory of the last. A system call costs
// more than a small copy, so what is likely to be asked for is read at once.
func (r *Runner) Reset(target Target, likely []Range) {
	r.Windows, r.ahead, r.nextAhead = r.Windows[:0], r.ahead[:0], 0
	r.buffer = slices.Grow(r.buffer[:0], len(likely)*small)
	for _, l := range likely {
		r.ahead, r.buffer = append(r.ahead, unwind.Window{Addr: l.Addr, Bytes: r.buffer[len(r.buffer):][:l.Size]}), r.buffer[:len(r.buffer)+l.Size]
	}
	if len(r.ahead) > 0 {
		target.ReadAll(r.ahead)
	}
}

// Likely appends what the next sample of the same thread will probably copy.
func (r *Runner) Likely(likely []Range) []Range {
	const most = 1024
	for _, w := range r.Windows {
		if 0 < len(w.Bytes) && len(w.Bytes) <= small && len(likely) < most {
			likely = append(likely, Range{w.Addr, len(w.Bytes)})
		}
	}
	return likely
}

func (r *Runner) takeAhead(addr uint64, size int) bool {
	for range r.ahead {
		w := r.ahead[r.nextAhead]
		if r.nextAhead = (r.nextAhead + 1) % len(r.ahead); w.Addr == addr && len(w.Bytes) == size {
			r.Windows = append(r.Windows, w)
			return true
		}
	}
	return false
}

// Run runs a Recipe whose variables start as vars.
func (r *Runner) Run(recipe Recipe, vars [Vars]uint64, regs *unwind.Registers, target Target) {
	for next, run := 0, 0; next < len(recipe) && run < MaxRun; run++ {
		s := &recipe[next]
		a, b, n := &vars[s.A], vars[s.B], uint64(s.N)
		switch next++; s.Op {
		case Add:
			*a = b + vars[s.C] + n
		case And:
			*a = b & n
		case Load:
			*a = r.load(target, b+n)
		case Register:
			*a, _ = regs.Get(arch.Reg(n))
		case RegionEnd:
			*a = target.RegionEnd(b)
		case IfBelow, IfEqual:
			if s.Op == IfBelow && *a < b || s.Op == IfEqual && *a == b {
				next = int(n)
			}
		case Copy:
			if b+n > *a {
				r.copy(target, *a, int(min(b+n-*a, MaxCopy-uint64(len(r.buffer)))))
			}
		}
	}
}

// copied spares a system call for a word that is in a window already: a stack, which
// comes early, or the last.
func (r *Runner) copied(addr uint64) (uint64, bool) {
	const early = 16
	for i := range min(len(r.Windows), early+1) {
		w := &r.Windows[(i+len(r.Windows)-1)%len(r.Windows)]
		if at := addr - w.Addr; at < uint64(len(w.Bytes)) && at+8 <= uint64(len(w.Bytes)) {
			return binary.NativeEndian.Uint64(w.Bytes[at:]), true
		}
	}
	return 0, false
}

func (r *Runner) load(target Target, addr uint64) uint64 {
	if value, ok := r.copied(addr); ok {
		return value
	}
	r.buffer = slices.Grow(r.buffer, 8)
	word := r.buffer[len(r.buffer):][:8]
	if addr < PageSize || target.Read(addr, word) < len(word) {
		return 0
	}
	return binary.NativeEndian.Uint64(word)
}

func (r *Runner) copy(target Target, addr uint64, size int) {
	if addr < PageSize || size <= small && r.takeAhead(addr, size) {
		return
	}
	r.buffer = slices.Grow(r.buffer, size)
	room := r.buffer[len(r.buffer):][:size]
	n := target.Read(addr, room)
	// The red zone may begin in a guard page.
	if skip := int(PageSize - addr%PageSize); n == 0 && skip < size {
		addr += uint64(skip)
		n = target.Read(addr, room[:size-skip])
	}
	r.Windows, r.buffer = append(r.Windows, unwind.Window{Addr: addr, Bytes: room[:n]}), r.buffer[:len(r.buffer)+n]
}
