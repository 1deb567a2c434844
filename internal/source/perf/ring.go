//go:build linux

package perf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/format/perfevent"
)

// A ring is the buffer that the events of one kind fill on one CPU. It belongs to
// the event of the Starter.
type ring struct {
	attr         unix.PerfEventAttr
	cpu, fd      int
	attached     []int // the other events
	holdsSamples bool
	decoder      *perfevent.Decoder

	memory  []byte
	control *unix.PerfEventMmapPage
	data    []byte
	// The records from tail up to head can be read, and those up to due must be.
	tail, due, head uint64
	record          []byte // the one at tail
	time            time.Duration
	unwrapped       []byte
	lost            uint64
}

// A sample takes 64 KiB of a ring, however little stack it has.
const (
	largestRing  = 4 << 20
	smallestRing = 128 << 10
	// Rings count as the recorder's memory, so on many CPUs they get smaller.
	allRings             = 32 << 20
	smallestWanted       = 512 << 10
	largestTaskLog       = 256 << 10
	largestWithoutStacks = 512 << 10
)

// mapRings opens every event with the largest rings that the locked-memory
// limit allows. That limit is shared with the user's other recorders, so only
// trying can tell.
func (s *Sampler) mapRings(cpus int) error {
	size := largestRing
	for size*cpus > allRings && size > smallestWanted {
		size /= 2
	}
	for ; size >= smallestRing; size /= 2 {
		var err error
		for _, r := range s.rings {
			if err == nil {
				err = s.mapRing(r, size)
			}
		}
		if !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.ENOMEM) {
			return err
		}
		for _, r := range s.rings {
			r.close()
		}
	}
	return errors.New("there is not enough lockable memory for the sample buffers; raise ulimit -l, or end this user's other recordings")
}

func (s *Sampler) mapRing(r *ring, size int) (err error) {
	switch {
	case r.holdsSamples && s.options.Copier != nil:
		size = min(size, largestWithoutStacks)
		r.attr.Wakeup = uint32(size / 8)
	case r.holdsSamples:
		// Waking costs as much as walking 20 samples, so let them gather. The
		// rest of the ring must last while the reader waits for a CPU.
		const sampleSize, patience = 64 << 10, 30 * time.Millisecond
		reserve := int(time.Duration(r.attr.Sample)*patience/time.Second) * sampleSize
		r.attr.Wakeup = uint32(min(max(size-reserve, size/4), size/2))
	default:
		size = min(size/4, largestTaskLog)
	}
	if r.fd, err = s.open(&r.attr, s.options.Starter, r.cpu, 0); err != nil {
		return fmt.Errorf("perf_event_open on CPU %d: %w", r.cpu, err)
	}
	page := os.Getpagesize()
	if r.memory, err = unix.Mmap(r.fd, 0, page+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return os.NewSyscallError("mmap", err)
	}
	r.control, r.data = (*unix.PerfEventMmapPage)(unsafe.Pointer(&r.memory[0])), r.memory[page:]
	return nil
}

func (r *ring) events() []int { return append([]int{r.fd}, r.attached...) }

func (r *ring) close() {
	if r.memory != nil {
		_ = unix.Munmap(r.memory)
	}
	for _, fd := range r.events() {
		_ = unix.Close(fd)
	}
	r.memory, r.fd, r.attached = nil, -1, nil
}

func (r *ring) written() uint64 { return atomic.LoadUint64(&r.control.Data_head) }

// peek loads the record at the tail, and reports whether there is one.
func (r *ring) peek() bool {
	if r.tail == r.head {
		return false
	}
	// Records are aligned, so a header never wraps.
	rest := r.data[r.tail&uint64(len(r.data)-1):]
	size := int(binary.NativeEndian.Uint16(rest[perfevent.HeaderSize-2:]))
	if size <= len(rest) {
		r.record = rest[:size]
	} else {
		r.unwrapped = append(append(r.unwrapped[:0], rest...), r.data[:size-len(rest)]...)
		r.record = r.unwrapped
	}
	r.time = r.decoder.Time(r.record)
	return true
}

// release gives the record at the tail back to the kernel.
func (r *ring) release() {
	r.tail += uint64(len(r.record))
	atomic.StoreUint64(&r.control.Data_tail, r.tail)
}

// countLost asks the kernel, since the record that reports a loss is written
// only when another sample follows it. Linux can answer from 6.0 on.
func (r *ring) countLost() {
	var lost uint64
	for _, fd := range r.events() {
		var counts [16]byte // the event's count, then its lost records
		if n, _ := unix.Read(fd, counts[:]); n == len(counts) {
			lost += binary.NativeEndian.Uint64(counts[8:])
		}
	}
	r.lost = max(r.lost, lost)
}
