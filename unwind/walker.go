package unwind

import (
	"math"

	"github.com/unspool/unspool/arch"
)

// MaxDepth is the most frames that a walk returns. An 8 MB stack of the
// smallest aligned frames has half as many.
const MaxDepth = 1 << 20

// A Walker walks the stacks of one architecture, for any number of processes.
// It is not safe for concurrent use.
type Walker struct {
	// Tree holds the stacks that Stack has returned.
	Tree Tree

	arch  *arch.Arch
	word  wordFormat
	cache *[cacheSize]cached

	fresh   []visited // scratch for the fast gear
	sites   []Site    // scratch for interning a precise walk
	precise preciseWalk
}

// NewWalker returns a Walker for code of architecture a.
func NewWalker(a *arch.Arch) *Walker {
	return &Walker{
		arch:  a,
		word:  newWordFormat(a.WordSize, a.BigEndian),
		cache: new([cacheSize]cached),
	}
}

const (
	cacheBits = 14
	cacheSize = 1 << cacheBits
)

// cached is one entry of the direct-mapped pc cache. It repeats the part of the
// Rule that the fast gear needs, so that a step touches one cache line.
type cached struct {
	addr      uint64
	tag       uint64
	rule      *Rule
	site      Site
	cfaOffset int16
	// pcWords and fpWords count words below the CFA. A zero fpWords means that
	// fp is unchanged.
	pcWords, fpWords uint8
}

// The low bits of cached.tag hold the gait; the rest must match the lookup.
const (
	gaitBits = 3
	gaitMask = 1<<gaitBits - 1
)

// A gait is what the fast gear does at a pc.
type gait uint8

const (
	fromSP       gait = iota // CFA = sp + cfaOffset; pc and fp are below it
	fromFP                   // CFA = fp + cfaOffset; likewise
	fromLink                 // CFA = sp + cfaOffset; pc is in the link register
	ends                     // Rule.End says why
	needsPrecise             // any other rule
)

func cacheTag(epoch Epoch, returning bool) uint64 {
	tag := uint64(epoch) << (gaitBits + 1)
	if returning {
		tag |= 1 << gaitBits
	}
	return tag
}

func (w *Walker) slot(addr, tag uint64) (*cached, bool) {
	const goldenRatio = 0x9e3779b97f4a7c15
	entry := &w.cache[(addr+tag<<32)*goldenRatio>>(64-cacheBits)]
	return entry, entry.addr == addr && entry.tag&^gaitMask == tag
}

// fill asks code about a pc that missed the cache. "No code" is not cached,
// because code can appear at an address without a new Epoch.
func (w *Walker) fill(entry *cached, code Code, addr, tag uint64) bool {
	site, rule := code.Lookup(PC{addr, tag>>gaitBits&1 != 0})
	if rule == nil {
		return false
	}
	*entry = cached{addr: addr, rule: rule, site: site}
	entry.tag = tag | uint64(w.summarize(entry, rule))
	return true
}

// summarize copies rule's offsets into entry and returns its gait.
func (w *Walker) summarize(entry *cached, rule *Rule) gait {
	a, cfa := w.arch, rule.CFA
	if rule.End != Unstopped {
		return ends
	}
	if rule.Interrupts || rule.Guess || rule.changed.Has(a.SP) ||
		cfa.Kind != IsReg || cfa.Offset < 0 || cfa.Offset > math.MaxInt16 {
		return needsPrecise
	}
	entry.cfaOffset = int16(cfa.Offset)
	entry.pcWords = w.wordsBelowCFA(rule.PC)
	entry.fpWords = w.wordsBelowCFA(rule.regs[a.FP])
	switch {
	case entry.fpWords == 0 && rule.changed.Has(a.FP):
		return needsPrecise
	case entry.pcWords != 0 && cfa.Base == a.SP:
		return fromSP
	case entry.pcWords != 0 && cfa.Base == a.FP:
		return fromFP
	case a.HasLink && rule.PC == Loc{Kind: IsReg, Base: a.Link} && cfa.Base == a.SP:
		return fromLink
	}
	return needsPrecise
}

// wordsBelowCFA returns n if loc is the nth word below the CFA, and else zero.
func (w *Walker) wordsBelowCFA(loc Loc) uint8 {
	size := int32(w.arch.WordSize)
	if loc.Kind != AtCFA || loc.Offset >= 0 || loc.Offset < -math.MaxUint8*size || loc.Offset%size != 0 {
		return 0
	}
	return uint8(-loc.Offset / size)
}
