package golang

import (
	"cmp"
	"errors"
	"slices"

	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// The values of g.atomicstatus.
const (
	statusRunning = 2
	statusWaiting = 4
	statusScanned = 0x1000 // a flag that the collector adds
)

// states lacks those of a g that is no goroutine now.
var states = map[uint64]string{1: "runnable", statusRunning: "running", 3: "syscall", statusWaiting: "waiting", 8: "copystack", 9: "preempted", 10: "leaked"}

const maxGoroutines = 1 << 26

// A heap reads the memory of a stopped process. What is not there reads as zero.
type heap struct {
	*runtime
	memory unwind.Memory
}

func (h heap) read(addr uint64, size int) uint64 {
	window, stop := h.memory.Window(addr)
	if stop != unwind.Unstopped {
		return 0
	}
	r := wire.At(window.Bytes, addr-window.Addr, h.arch.BigEndian)
	return r.Uint(size)
}

func (h heap) word(addr uint64) uint64 { return h.read(addr, h.arch.WordSize) }

// allGs finds the runtime's slice of every g, whose name stripping removes. No
// other variable is a slice that starts with the main goroutine.
func (h heap) allGs() (array, length uint64) {
	size := uint64(h.arch.WordSize)
	for _, data := range h.statics {
		for addr := data.start + h.bias; addr+3*size <= data.end+h.bias; addr += size {
			length = h.word(addr + size)
			if capacity := h.word(addr + 2*size); length == 0 || length > capacity || capacity > maxGoroutines {
				continue
			}
			array = h.word(addr)
			if g := h.word(array); g != 0 && h.word(g+h.schedG) == g && h.read(g+h.id, 8) == 1 {
				return array, length
			}
		}
	}
	return 0, 0
}

// Tasks implements vm.Scheduler.
func (r *runtime) Tasks(memory unwind.Memory) (tasks []vm.Task, err error) {
	h := heap{r, memory}
	array, length := h.allGs()
	if length == 0 {
		return nil, errors.New("the list of goroutines was not found; the program may not have started, or its memory is missing")
	}
	for i := range length {
		g := h.word(array + i*uint64(r.arch.WordSize))
		if status := h.read(g+r.status, 4) &^ statusScanned; states[status] != "" {
			tasks = append(tasks, h.task(g, status))
		}
	}
	slices.SortFunc(tasks, func(a, b vm.Task) int { return cmp.Compare(a.ID, b.ID) })
	return tasks, nil
}

func (h heap) task(g, status uint64) vm.Task {
	t := vm.Task{ID: h.read(g+h.id, 8), State: states[status], StackStart: h.word(g + h.stackLo), StackEnd: h.word(g + h.stackHi)}
	if reason := h.read(g+h.reason, 1); status == statusWaiting && reason < uint64(len(h.waitReason)) {
		t.State = cmp.Or(h.waitReason[reason], t.State)
	}
	pc, sp, link := h.word(g+h.syscallPC), h.word(g+h.syscallSP), uint64(0)
	if sp == 0 {
		pc, sp, link = h.word(g+h.schedPC), h.word(g+h.schedSP), h.word(g+h.schedLR)
	}
	if sp == 0 || status == statusRunning {
		return t
	}
	t.Parked = unwind.Snapshot{PC: pc, Returning: pc != h.word(g+h.startPC), Memory: h.memory}
	t.Parked.Regs.Set(h.arch.SP, sp)
	t.Parked.Regs.Set(gRegisters[h.arch.Family], g)
	// A goroutine that has yet to start returns to goexit.
	if h.arch.HasLink && link != 0 {
		t.Parked.Regs.Set(h.arch.Link, link)
	}
	return t
}
