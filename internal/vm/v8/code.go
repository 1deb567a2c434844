package v8

import (
	"encoding/binary"
	"slices"
	"sort"
	"time"

	"github.com/unspool/unspool/internal/vm"
)

// The tiers.
const (
	interpreted = "interpreted"
	baseline    = "baseline"
	maglev      = "maglev"
	turbofan    = "turbofan"
)

// What stands for the names of code that has no function.
const (
	regexpName  = "(regular expression)"
	wasmName    = "(WebAssembly)"
	unknownName = "(unknown function)"
)

// A stamp tells some code from whatever else has been at its address.
type stamp struct {
	start, end uint64
	kind       uint32
	// serial is the number of an optimization, or the address of baseline code's bytecode.
	serial uint64
}

// A code is all that was read of some generated code.
type code struct {
	vm.Code
	stamp stamp
	// function is nil unless the code is optimized, or a frame has shown it.
	function  *function
	positions positionTable
	// checkpoints is set for Maglev, in place of positions.
	checkpoints *checkpoints
	inlined     []inlinedCall
	// since is when it is first known to have been there, and checked when last.
	since, checked time.Duration
	places         map[uint64]*place // by pcKey
}

type inlinedCall struct {
	function *function
	caller   sourcePosition
}

// A place is what is known of one pc in a code.
type place struct {
	shape shape
	spot  *vm.Spot
}

// A codeIndex is in order of address, without overlaps.
type codeIndex struct {
	list []*code
	// barren has, for a page, the time of the last search that found no code there.
	barren map[uint64]time.Duration
}

func (x *codeIndex) firstEndingAfter(addr uint64) int {
	return sort.Search(len(x.list), func(i int) bool { return x.list[i].End > addr })
}

func (x *codeIndex) find(addr uint64) *code {
	if i := x.firstEndingAfter(addr); i < len(x.list) && x.list[i].Start <= addr {
		return x.list[i]
	}
	return nil
}

func (x *codeIndex) add(c *code) {
	if len(x.list) >= mostRemembered { // as workers come and go, each with addresses of its own
		x.list = nil
	}
	first := x.firstEndingAfter(c.Start)
	end := first
	for end < len(x.list) && x.list[end].Start < c.End {
		end++
	}
	x.list = slices.Replace(x.list, first, end, c)
}

// findHeader searches back from addr for the object that holds it.
func (h *heap) findHeader(addr uint64) (header uint64, found bool) {
	const page, largestCode, alignment = 4096, 2 << 20, 16
	var buffer [page]byte
	for end := addr &^ (alignment - 1); addr-end < largestCode; {
		start := (end - 1) &^ (page - 1)
		block := buffer[:end-start]
		if h.target.Read(start, block) < len(block) {
			break
		}
		for ; end > start; end -= alignment {
			m := h.wordIn(block[end-alignment-start:])
			if h.isObject(m) && m < 1<<48 && h.typeOfMap(m) == h.typeOf.stream {
				return end - alignment, true
			}
		}
	}
	return 0, false
}

// stampAt returns the stamp and the Code behind a header.
func (h *heap) stampAt(header uint64) (s stamp, object uint64) {
	object, s.start = header+heapTag, header+h.codeBegin
	if h.expect(h.is(object, h.typeOf.stream)); h.typeOf.stream != h.typeOf.code {
		object = h.field(object, h.word)
		h.expect(h.field(object, h.codeStart) == s.start)
	}
	const kindMask = 15
	s.end, s.kind = s.start+uint64(h.int32(object, h.codeSize)), h.int32(object, h.codeFlags)&kindMask
	if s.kind >= h.baselineKind {
		s.serial = h.field(object, h.codeData*h.word)
	}
	if s.kind > h.baselineKind {
		s.serial = h.element(s.serial, h.deoptID)
	}
	h.expect(s.end-s.start <= largestArray)
	return s, object
}

// isStillThere reports whether some code has neither died nor moved.
func (h *heap) isStillThere(c *code) bool {
	h.begin()
	now, object := h.stampAt(c.Start - h.codeBegin)
	return !h.failed && now == c.stamp && (c.Tier != baseline || c.function == nil || h.isBaselineOf(c.function, object))
}

// isBaselineOf is needed as baseline code has no number, and its bytecode's address
// is reused as readily as its own.
func (h *heap) isBaselineOf(f *function, object uint64) bool {
	return h.field(f.id.shared, h.word) == object && h.identityNow(f.id.shared) == f.id
}

// readCode returns the code that is at addr now, or nil.
func (r *runtime) readCode(addr uint64) *code {
	h := &r.heap
	header, found := h.findHeader(addr)
	if h.begin(); !found {
		return nil
	}
	s, object := h.stampAt(header)
	if h.failed || addr < s.start || addr >= s.end {
		return nil
	}
	if old := r.codes.find(addr); old != nil && old.stamp == s && h.isStillThere(old) {
		return old
	}
	h.failed = false
	c := &code{stamp: s, places: map[uint64]*place{}}
	c.Code = vm.Code{Module: module, Start: s.start, End: s.end, Bytes: h.read(s.start, make([]byte, s.end-s.start))}
	switch {
	case s.kind > h.baselineKind:
		r.readOptimized(c, object)
	case s.kind == h.baselineKind:
		c.Tier = baseline
	case s.kind == h.regexpKind:
		c.Function.Name = regexpName
	case s.kind > h.regexpKind:
		c.Function.Name = wasmName
	}
	if h.failed || !h.isStillThere(c) {
		return nil
	}
	c.since = r.target.Now()
	r.codes.add(c)
	return c
}

func (r *runtime) readOptimized(c *code, object uint64) {
	h := &r.heap
	if c.Tier = turbofan; c.stamp.kind == h.baselineKind+1 {
		if c.Tier = maglev; h.positionMode != 0 {
			c.checkpoints = h.checkpoints(c.stamp)
		}
	}
	data := h.field(object, h.codeData*h.word)
	shared := h.element(data, h.deoptShared)
	if h.typeOf.wrapper != h.typeOf.shared && h.is(shared, h.typeOf.wrapper) {
		shared = h.field(shared, h.word)
	}
	if c.function = r.function(h.identityNow(shared)); !h.expect(c.function != nil && c.function.script != nil) {
		return
	}
	c.Function, c.positions = c.function.Function, h.positions(h.field(object, (h.codeData+1)*h.word))

	// Each entry is the position of a call, and the index of its callee among the literals.
	const entrySize, sameFunction = 16, -1
	literals := h.element(data, h.deoptLiterals)
	callees := map[int32]*function{sameFunction: c.function}
	for entry := range slices.Chunk(h.bytes(h.element(data, h.deoptInlining), 2*h.word), entrySize) {
		if !h.expect(len(entry) == entrySize && len(c.inlined) < 1<<16) {
			return
		}
		index := int32(binary.LittleEndian.Uint32(entry[8:]))
		if callees[index] == nil {
			callees[index] = r.function(h.identityNow(h.element(literals, uint64(index)) &^ weakTag))
			h.expect(callees[index] != nil)
		}
		c.inlined = append(c.inlined, inlinedCall{callees[index], sourcePosition(binary.LittleEndian.Uint64(entry))})
	}
}

// adopt gives baseline code the function that a frame has shown it to be of.
func (r *runtime) adopt(c *code, f *function) bool {
	h := &r.heap
	h.begin()
	now, object := h.stampAt(c.Start - h.codeBegin)
	if now != c.stamp || !h.isBaselineOf(f, object) {
		return false
	}
	c.function, c.Function = f, f.Function
	r.lineAt(f, 0)
	sizes := h.bytes(h.field(object, (h.codeData+1)*h.word), 2*h.word)
	if table := h.baselinePositions(sizes, h.bytes(h.bytecodeOf(f.id.shared), h.bytecodeData), f.positions); !h.failed && h.isStillThere(c) {
		c.positions = table
	}
	return true
}
