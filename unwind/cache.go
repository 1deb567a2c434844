package unwind

import (
	"math"
	"slices"

	"github.com/unspool/unspool/arch"
)

// A pcCache remembers what a Code said about each pc.
//
// A recorder wakes with cold processor caches, so a step costs what its memory
// accesses do. Entries are therefore stored in the order in which walks first
// met them, and each points to the entry that followed it last time. That is
// usually right, is usually nearby, and can be loaded before the return address
// is known. The hash table is for when it is wrong.
type pcCache struct {
	arch    *arch.Arch
	entries []cached // entry zero matches nothing
	rules   []*Rule  // by entry
	// index is open-addressed, and at most half full.
	index []uint32
}

// cacheLimit is the number of entries past which the cache starts afresh, which
// is how those of dead processes go.
const cacheLimit = 1 << 17

// cached repeats the part of a Rule that the fast gear needs.
type cached struct {
	addr uint64
	// tag is a cacheTag, with the gait in its low bits.
	tag       uint64
	site      Site
	caller    uint32
	cfaOffset int32
	// pcBelow and fpBelow are distances below the CFA. A zero fpBelow means that
	// fp is unchanged.
	pcBelow, fpBelow uint16
}

// A gait is what the fast gear does at a pc.
type gait uint8

const (
	fromSP       gait = iota // CFA = sp + cfaOffset; pc and fp are below it
	fromFP                   // CFA = fp + cfaOffset; likewise
	fromLink                 // CFA = sp + cfaOffset; pc is in the link register
	ends                     // Rule.End says why
	needsPrecise             // any other rule

	gaitMask     = 7
	returningBit = 8
)

func cacheTag(epoch Epoch, returning bool) uint64 {
	if returning {
		return uint64(epoch)<<4 | returningBit
	}
	return uint64(epoch) << 4
}

func (e *cached) matches(addr, tag uint64) bool { return e.addr == addr && e.tag&^gaitMask == tag }

func (c *pcCache) reset() {
	clear(c.rules)
	c.entries, c.rules, c.index = append(c.entries[:0], cached{tag: math.MaxUint64}), append(c.rules[:0], nil), make([]uint32, 1024)
}

// trim must not be called during a walk.
func (c *pcCache) trim() {
	if len(c.entries) > cacheLimit {
		c.reset()
	}
}

// next returns the entry of a pc whose callee has the entry callee, or zero if
// there is no code at the pc. The innermost frame's callee is zero.
func (c *pcCache) next(callee uint32, code Code, addr, tag uint64) uint32 {
	if likely := c.entries[callee].caller; c.entries[likely].matches(addr, tag) {
		return likely
	}
	return c.find(callee, code, addr, tag)
}

// goldenRatio, as a factor, spreads a key over the high bits.
const goldenRatio = 0x9e3779b97f4a7c15

func (c *pcCache) probe(addr, tag uint64) *uint32 {
	for i := (addr + tag*goldenRatio) * goldenRatio >> 32; ; i++ {
		if slot := &c.index[i&uint64(len(c.index)-1)]; *slot == 0 || c.entries[*slot].matches(addr, tag) {
			return slot
		}
	}
}

func (c *pcCache) find(callee uint32, code Code, addr, tag uint64) uint32 {
	slot := c.probe(addr, tag)
	found := *slot
	if found == 0 {
		site, rule := code.Lookup(NewPC(c.arch, addr, tag&returningBit != 0))
		if rule == nil {
			return 0 // which is not cached, as code can appear without a new Epoch
		}
		found = uint32(len(c.entries))
		*slot = found
		c.add(cached{addr: addr, tag: tag, site: site}, rule)
	}
	c.entries[callee].caller = found
	return found
}

func (c *pcCache) add(entry cached, rule *Rule) {
	entry.tag |= uint64(c.summarize(&entry, rule))
	c.entries, c.rules = append(c.entries, entry), append(c.rules, rule)
	if n := len(c.entries); 2*n > len(c.index) {
		c.entries, c.rules, c.index = slices.Grow(c.entries, n), slices.Grow(c.rules, n), make([]uint32, 2*len(c.index))
		for i := 1; i < n; i++ {
			*c.probe(c.entries[i].addr, c.entries[i].tag&^gaitMask) = uint32(i)
		}
	}
}

// summarize copies rule's offsets into entry and returns its gait.
func (c *pcCache) summarize(entry *cached, rule *Rule) gait {
	a, cfa := c.arch, rule.CFA
	if rule.Varies {
		return needsPrecise
	}
	if rule.End != Unstopped {
		return ends
	}
	if rule.Interrupts || rule.Switches || rule.Guess || rule.LosesSP || rule.changed.Has(a.SP) || cfa.Kind != IsReg {
		return needsPrecise
	}
	entry.cfaOffset, entry.pcBelow, entry.fpBelow = cfa.Offset, belowCFA(rule.PC), belowCFA(rule.regs[a.FP])
	switch {
	case entry.fpBelow == 0 && rule.changed.Has(a.FP):
		return needsPrecise
	case entry.pcBelow != 0 && cfa.Base == a.SP:
		return fromSP
	case entry.pcBelow != 0 && cfa.Base == a.FP:
		return fromFP
	case a.HasLink && rule.PC == Loc{Kind: IsReg, Base: a.Link} && cfa.Base == a.SP:
		return fromLink
	}
	return needsPrecise
}

// belowCFA returns how far below the CFA a value is stored, or else zero.
func belowCFA(loc Loc) uint16 {
	if loc.Kind != AtCFA || loc.Offset >= 0 || loc.Offset < -math.MaxUint16 {
		return 0
	}
	return uint16(-loc.Offset)
}
