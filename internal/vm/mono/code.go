package mono

import (
	"cmp"
	"time"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/cfi"
	"github.com/unspool/unspool/internal/space"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// A code is what the JIT has made for an entry.
type code struct {
	*body
	entry
	methodFlags uint64
	// It was there from since to until, on the clock of samples.
	since, until time.Duration
	// seenAt is the last stop at which it was.
	seenAt vm.Sample
}

func (c *code) canBeFreed() bool { return c.methodFlags&isDynamic != 0 || !c.inRootDomain }

// codeAt returns the code that was at an address at the time of a sample, or nil.
func (r *runtime) codeAt(addr uint64, s vm.Sample) *code {
	var c *code
	if m := r.codes.Find(addr); m != nil {
		c = m.Code
		if !c.canBeFreed() || s.Stopped && c.seenAt == s || !s.Stopped && c.since <= s.Time && s.Time <= c.until {
			return c
		}
	}
	began := r.target.Now()
	if c = r.readCode(addr, c); c == nil {
		return nil
	}
	if c.until = began; s.Stopped {
		c.seenAt, c.since = s, min(c.since, s.Time)
	} else if c.canBeFreed() && c.since > s.Time {
		if !r.noCollectionSince(s.Time) {
			return nil
		}
		c.since = s.Time
	}
	return c
}

// readCode returns what is at an address now, which may be old. It returns nil for
// code that changes as it is read.
func (r *runtime) readCode(addr uint64, old *code) *code {
	e, found := r.lookUp(addr)
	if !found { // entries move as others are added
		if e, found = r.lookUp(addr); !found {
			return nil
		}
	}
	name, flags := r.describe(e)
	// The allocator gives a new method the very addresses of the last.
	if name = cmp.Or(name, unknownName); old != nil && old.entry.isLike(e) && old.Function.Name == name {
		return old
	}
	text, operations, epilogue := r.record(e.start, e.size), r.operations(e), r.epilogue(e)
	if again, _ := r.lookUp(addr); text == nil || !again.isLike(e) {
		return nil
	}
	var table func(uint64) unwind.Rule
	if len(operations) > 0 {
		table = func(addr uint64) unwind.Rule { return cfi.MonoRule(r.arch, operations, epilogue, addr-e.start) }
	}
	c := &code{body: newBody(name, "jit", isa.Bytes{Addr: e.start, Data: text}, table), entry: e, methodFlags: flags, since: r.target.Now()}
	r.codes.Map(space.Mapping[*code]{Start: e.start, End: e.start + e.size, Code: c})
	return c
}

// isLike leaves out the flags, some of which a debugger sets later.
func (e entry) isLike(other entry) bool {
	other.flags = e.flags
	return e == other
}

// collections is what is known of the collector.
type collections struct {
	// counts have been the same from since to looked.
	counts        uint64
	since, looked time.Duration
}

func (r *runtime) countCollections() bool {
	counts := r.record(r.bias+r.gcCounts, word)
	if r.gcCounts == 0 || counts == nil {
		return false
	}
	c := &r.collections
	if c.looked = r.target.Now(); c.since == 0 || counts.word(0) != c.counts {
		c.counts, c.since = counts.word(0), c.looked
	}
	return true
}

// noCollectionSince reports whether code that was running at a time must still be there.
func (r *runtime) noCollectionSince(t time.Duration) bool {
	return r.countCollections() && (r.collections.since <= t || r.collections.counts == 0)
}
