//go:build linux

// Package bpf copies the memory of a sample in the kernel: the used part of its
// stacks, at any depth, and whatever else its process's recipe asks for.
//
// The eBPF program only copies. It hangs on a perf event, which then writes the
// rest of the sample (time, ids, registers, the kernel's frames) to its own ring
// as usual. The two halves are joined by their CPU and time.
package bpf

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/unwind"
)

const (
	// largestRing holds a stack of the usual limit. On many CPUs, rings get smaller.
	largestRing, smallestRing, allRings = 8 << 20, 1 << 20, 128 << 20
	// maxRecipes bounds the processes that have a recipe of their own.
	maxRecipes = 2048
)

// A Copier is the program and its rings. It is not safe for concurrent use.
type Copier struct {
	// TooDeep, if set, is told of a process with a stack that no ring can hold.
	TooDeep func(pid int)

	arch                      *arch.Arch
	program                   *ebpf.Program
	states, recipes, doorbell *ebpf.Map
	ringSize                  uint64
	memory, rung, heard       []byte
	given                     map[int]givenRecipe
}

type givenRecipe struct {
	recipe capture.Recipe
	key    int
}

// Open loads the program, for a machine with these CPUs.
func Open(a *arch.Arch, cpus []int) (_ *Copier, err error) {
	if threadPointerFields[a.Family] == "" {
		return nil, fmt.Errorf("the bpf sampler needs x86-64 or arm64, and this machine is %s", a.Name)
	}
	c := &Copier{arch: a, ringSize: largestRing, given: map[int]givenRecipe{}}
	if err = c.load(slices.Max(cpus) + 1); err == nil {
		return c, nil
	}
	c.Close()
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
		return nil, errors.New("the bpf sampler is denied: it needs root, or CAP_BPF and CAP_PERFMON, and in a container the bpf system call")
	}
	return nil, fmt.Errorf("the bpf sampler needs Linux 6.0 or later: %w", err)
}

func (c *Copier) stride() uint64 { return ringOffset + c.ringSize + overhang }

func (c *Copier) load(cpus int) (err error) {
	for c.ringSize*uint64(cpus) > allRings && c.ringSize > smallestRing {
		c.ringSize /= 2
	}
	page := os.Getpagesize()
	create := func(spec ebpf.MapSpec) (m *ebpf.Map) {
		if err == nil {
			m, err = ebpf.NewMap(&spec)
		}
		return m
	}
	share := func(m *ebpf.Map, offset, size, protection int) (memory []byte) {
		if err == nil {
			memory, err = unix.Mmap(m.FD(), int64(offset), size, protection, unix.MAP_SHARED)
		}
		return memory
	}
	c.doorbell = create(ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: uint32(page)})
	c.recipes = create(ebpf.MapSpec{Type: ebpf.Hash, KeySize: 4, ValueSize: uint32(unsafe.Sizeof(recipe{})), MaxEntries: maxRecipes})
	c.states = create(ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: uint32(c.stride()), MaxEntries: uint32(cpus), Flags: unix.BPF_F_MMAPABLE})
	c.heard, c.rung = share(c.doorbell, 0, page, unix.PROT_READ|unix.PROT_WRITE), share(c.doorbell, page, page, unix.PROT_READ)
	c.memory = share(c.states, 0, cpus*int(c.stride()), unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return err
	}

	p := program{arch: c.arch, ringSize: int32(c.ringSize), states: c.states.FD(), recipes: c.recipes.FD(), doorbell: c.doorbell.FD()}
	var kernelErr error
	p.kernel, kernelErr = readKernel(c.arch)
	if p.namespace, err = ownNamespace(); cmp.Or(kernelErr, err) != nil {
		return cmp.Or(kernelErr, err)
	}
	p.build()
	// The kernel lends its helpers only to a program with a licence like its own.
	if c.program, err = ebpf.NewProgram(&ebpf.ProgramSpec{Name: "unspool", Type: ebpf.PerfEvent, Instructions: p.Instructions, License: "Dual MIT/GPL"}); err != nil {
		return err
	}
	return c.setRecipe(0, capture.Stacks(c.arch, capture.UsualReach))
}

// Close unloads the program, once the events that it is attached to are closed.
func (c *Copier) Close() {
	for _, memory := range [][]byte{c.memory, c.rung, c.heard} {
		_ = unix.Munmap(memory)
	}
	_, _, _, _ = c.program.Close(), c.states.Close(), c.recipes.Close(), c.doorbell.Close()
}

// Attach hangs the program on a perf event.
func (c *Copier) Attach(event int) error {
	return os.NewSyscallError("attaching the eBPF program", unix.IoctlSetInt(event, unix.PERF_EVENT_IOC_SET_BPF, c.program.FD()))
}

// Doorbell returns a descriptor that is readable when a ring is filling, until Answer.
func (c *Copier) Doorbell() int { return c.doorbell.FD() }

// Answer resets the Doorbell.
func (c *Copier) Answer() {
	atomic.StoreUint64(view[uint64](c.heard), atomic.LoadUint64(view[uint64](c.rung)))
}

func view[T any](memory []byte) *T { return (*T)(unsafe.Pointer(&memory[0])) }

// Capture is that of a source.Captor. Past maxRecipes, a process keeps the usual one.
func (c *Copier) Capture(pid int, r capture.Recipe) {
	key := cmp.Or(c.given[pid].key, pid)
	if r == nil {
		delete(c.given, pid)
		_ = c.recipes.Delete(uint32(key))
	} else {
		c.given[pid] = givenRecipe{r, key}
		_ = c.setRecipe(key, r)
	}
}

// rekey moves a process's recipe to the key that its samples show.
func (c *Copier) rekey(pid, key int) {
	if old, given := c.given[pid]; given && old.key != key {
		c.Capture(pid, nil)
		c.given[pid] = givenRecipe{key: key}
		c.Capture(pid, old.recipe)
	}
}

func (c *Copier) setRecipe(key int, r capture.Recipe) error {
	var encoded recipe
	for i, s := range r {
		if s.Op == capture.Register {
			s.N = int64(registerSlot(c.arch, arch.Reg(s.N)))
		}
		encoded[i] = step{op: uint8(s.Op), a: uint8(s.A), b: uint8(s.B), c: uint8(s.C), n: s.N}
	}
	return c.recipes.Put(uint32(key), unsafe.Pointer(&encoded))
}

// Lost counts the samples that found a ring full.
func (c *Copier) Lost() (samples uint64) {
	for memory := range slices.Chunk(c.memory, int(c.stride())) {
		samples += atomic.LoadUint64(&view[state](memory).lost)
	}
	return samples
}

// Complete gives a sample from a CPU's perf ring its memory, passes it to handle,
// and frees that memory.
func (c *Copier) Complete(cpu int, e *source.Event, handle func(*source.Event)) {
	memory := c.memory[uint64(cpu)*c.stride():][:c.stride()]
	shared, ring := view[state](memory), memory[ringOffset:]
	place := func(position uint64) []byte { return ring[position%c.ringSize:] }
	// The floor moves past the tail only while the ring is empty.
	head := atomic.LoadUint64(&shared.head)
	position := max(shared.tail, atomic.LoadUint64(&shared.floor))
	if position >= head {
		handle(e)
		return
	}
	// The other halves of some samples may have been lost.
	h := view[header](place(position))
	for now := uint64(e.Time); now > h.ended && h.end < head; {
		next := view[header](place(h.end))
		if next.began > now && next.began-now > now-h.ended {
			break
		}
		position, h = h.end, next
	}

	s := &e.Sample
	s.Weight, s.ThreadPointer, s.Gaps = s.Weight*h.stands, h.threadPointer, h.flags&hasGaps != 0
	if h.flags&hasNoMemory != 0 {
		s.User = source.NoUser
	} else if h.key&foreignKey != 0 {
		c.rekey(e.PID, int(h.key))
	}
	position += uint64(unsafe.Sizeof(*h))
	for position < h.end && s.User == source.NativeUser && h.pc == s.PC && h.sp == s.Regs.Values[c.arch.SP] {
		w := view[windowHeader](place(position))
		if position += uint64(unsafe.Sizeof(*w)); position%c.ringSize+w.size > c.ringSize {
			position = (position + c.ringSize - 1) &^ (c.ringSize - 1)
		}
		s.Windows = append(s.Windows, unwind.Window{Addr: w.addr, Bytes: place(position)[:w.size]})
		position = (position + w.size + 7) &^ 7
	}
	// During exec, the old sp can lie far below the new stack, with nothing between.
	if handle(e); h.flags&(isTooDeep|hasGaps) == isTooDeep && c.TooDeep != nil {
		c.TooDeep(e.PID)
	}
	atomic.StoreUint64(&shared.tail, h.end)
}
