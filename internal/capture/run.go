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
	// RegionEnd returns the end of the mapping that holds addr, or zero.
	RegionEnd(addr uint64) uint64
}

// A Runner runs Recipes in Go, as the bpf sampler does in the kernel.
type Runner struct {
	// Windows is what has been copied since Reset.
	Windows unwind.Windows
	buffer  []byte
}

// Reset starts a sample, which reuses the memory of the last.
func (r *Runner) Reset() { r.Windows, r.buffer = r.Windows[:0], r.buffer[:0] }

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

// copied spares a system call for a word that is in a window already.
func (r *Runner) copied(addr uint64) (uint64, bool) {
	for _, w := range r.Windows {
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
