package anyjit

import (
	"bytes"
	"math/bits"
	"slices"
	"time"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// A sighting is the samples at one pc from first to last.
type sighting struct {
	spot        vm.Spot
	first, last time.Duration
	// gap is the longest time in which the registry was not read, around any of them.
	gap time.Duration
	// near is the code around the pc, as it was soon after. It may be empty.
	near  isa.Bytes
	place *place
	// slice is the same for the samples that may share a sighting.
	slice int64
	verdict
	isOpen bool
}

func (s *sighting) addr() uint64 { return s.spot.PC.Lookup() }

// A place is what is known of a pc.
type place struct {
	current *sighting
	// near is the latest that could be read. That was in the look read, and the last
	// to try was tried. It was first as it is in the look since.
	near               isa.Bytes
	read, tried, since int
	// rewritten is set if near has ever changed.
	rewritten bool
	// rule is that of near, or nil until it is needed, and former that of the one before.
	rule, former *unwind.Rule
}

type sightings struct {
	places map[unwind.PC]*place
	// open are those whose verdict may change.
	open    []*sighting
	scratch sighting
	buffer  [2 * nearby]byte
}

// nearby is how far to either side of a pc the code is watched.
const nearby = 128

var unnamed = &vm.Code{Module: Module}

// add returns the sighting of a sample. One that is certain lasts until the next call.
func (j *JIT) add(pc unwind.PC, at time.Duration) *sighting {
	p := j.places[pc]
	if p == nil {
		p = new(place)
		j.places[pc] = p
	}
	s := &j.scratch
	*s = sighting{spot: vm.Spot{PC: pc}, first: at, last: at, gap: j.registry.gap, near: j.watch(p, pc.Addr), place: p}
	if s.verdict = j.judge(s); s.certain {
		return s
	}
	if s.contested || s.piece == nil && p.rewritten && p.since == j.looks {
		j.changed = j.looked
	}
	s.slice = j.slice(s)
	if c := p.current; c == nil || c.verdict != s.verdict || c.slice != s.slice || !bytes.Equal(c.near.Data, s.near.Data) {
		p.current = new(*s)
		p.current.name()
	}
	s = p.current
	if s.first, s.last, s.gap = min(s.first, at), max(s.last, at), max(s.gap, j.registry.gap); !s.isOpen {
		s.isOpen, j.open = true, append(j.open, s)
	}
	return s
}

// watch returns the code around an address. It reads that once in each look.
func (j *JIT) watch(p *place, addr uint64) isa.Bytes {
	if p.tried != j.looks {
		p.tried = j.looks
		if near := j.readAround(addr, j.buffer[:]); near.Data != nil {
			if p.read = j.looks; !bytes.Equal(near.Data, p.near.Data) {
				_, differing := compare(near, p.near)
				p.near, p.since, p.rewritten = isa.Bytes{Addr: near.Addr, Data: bytes.Clone(near.Data)}, j.looks, p.rewritten || differing > 0
				p.rule, p.former = nil, p.rule
			}
		}
	}
	if p.read != j.looks {
		return isa.Bytes{}
	}
	return p.near
}

// slice cuts time where announcements are still to come, so that one which shows a
// change that the bytes did not costs only some of the samples their name. Slices
// double in length, to keep them few.
func (j *JIT) slice(s *sighting) int64 {
	const shortest, usual = 2 * time.Millisecond, 50 * time.Millisecond
	switch {
	case s.piece != nil && !s.late:
		return 0
	case s.piece == nil && s.near.Data != nil && s.place.since == j.looks:
		// The code may have been another until just before this look.
		return -1 - int64(s.first/shortest)
	}
	return 1 + int64(bits.Len64(uint64(max(0, s.first-j.began)/usual)))
}

// name makes the Spot say what the verdict does.
func (s *sighting) name() {
	if s.spot.Code, s.spot.Positions = unnamed, nil; s.piece != nil {
		s.spot.Code, s.spot.Positions = &s.piece.code, s.piece.spot(s.spot.PC).Positions
	}
}

// review judges the open sightings again.
func (j *JIT) review() {
	j.open = slices.DeleteFunc(j.open, func(s *sighting) bool {
		was := s.piece
		s.verdict = j.judge(s)
		if j.expand(s.piece); s.piece != was || was != nil && len(s.spot.Positions) != len(was.spot(s.spot.PC).Positions) {
			s.name()
			j.Renamed(&s.spot)
		}
		// It may be its place's current one, and be added to.
		s.isOpen, s.certain = !s.certain, false
		return !s.isOpen
	})
}

// readAround reads as much as it can of the memory that has addr in its middle.
func (p *process) readAround(addr uint64, into []byte) isa.Bytes {
	const page = 4096
	for start := addr - min(addr, uint64(len(into)/2)); ; start = start&^(page-1) + page {
		if n := p.Read(start, into); uint64(n) >= addr-start && n > 0 {
			return isa.Bytes{Addr: start, Data: into[:n]}
		}
		if start/page == addr/page {
			return isa.Bytes{}
		}
	}
}

// compare counts the addresses that both have, and those of them that differ.
func compare(a, b isa.Bytes) (shared, differing int) {
	start := max(a.Addr, b.Addr)
	x, y := a.At(start), b.At(start)
	if shared = min(len(x), len(y)); !bytes.Equal(x[:shared], y[:shared]) {
		for i := range shared {
			if x[i] != y[i] {
				differing++
			}
		}
	}
	return shared, differing
}
