package mono

import (
	"cmp"
	"time"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/cfi"
	"github.com/unspool/unspool/internal/space"
	"github.com/unspool/unspool/unwind"
)

// A code is what the JIT has made for an entry.
type code struct {
	*body
	entry
	methodFlags uint64
	// It was there from since to until, on the clock of samples.
	since, until time.Duration
	// ran is its last sample.
	ran moment
}

func (c *code) canBeFreed() bool { return c.methodFlags&isDynamic != 0 || !c.inRootDomain }

// codeAt returns the code that was at an address at a moment, or nil.
func (r *runtime) codeAt(addr uint64, m moment) *code {
	var c *code
	if known := r.codes.Find(addr); known != nil {
		if c = known.Code; !c.canBeFreed() || r.wasThere(c, m) {
			return c
		}
	}
	began := r.target.Now()
	if c = r.readCode(addr, c); c == nil {
		return nil
	}
	if c.until = began; !m.Stopped && c.canBeFreed() && c.since > m.Time && !r.noCollectionSince(m) {
		return nil
	}
	c.since, c.ran = min(c.since, m.Time), m
	return c
}

// wasThere answers without reading the target, and so is false where that would tell.
func (r *runtime) wasThere(c *code, m moment) bool {
	switch {
	case m.Stopped:
		return c.ran.Sample == m.Sample
	case c.since <= m.Time && m.Time <= c.until:
		c.ran = m
		return true
	}
	// It may be gone now, but no collection came between its last sample and this one.
	return m.counted && c.ran.counted && m.counts == c.ran.counts && m.counts != r.collections.counts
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
	if name = cmp.Or(name, unknownName); old != nil && old.isLike(e) && old.Function.Name == name {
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
	if c.canBeFreed() {
		r.hurryUntil = c.since + aWhile
	}
	r.codes.Map(space.Mapping[*code]{Start: e.start, End: e.start + e.size, Code: c})
	return c
}

// isLike leaves out the flags, some of which a debugger sets later.
func (e entry) isLike(other entry) bool {
	other.flags = e.flags
	return e == other
}
