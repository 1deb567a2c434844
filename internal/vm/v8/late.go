package v8

import "time"

// A sighting is a function that some bytecode has belonged to since a time.
type sighting struct {
	function *function
	since    time.Duration
}

// functionByBytecode serves a sample that has captured nothing but its stack. Its
// closure may have made room for another, so it must lead to the frame's bytecode,
// which must have been that function's both before the sample and after it.
func (f *frame) functionByBytecode() (_ *function, lost bool) {
	h, bytecode := &f.heap, f.slot(bytecodeSlot)
	h.begin()
	if !f.isObject(bytecode) || !h.is(bytecode, h.typeOf.bytecode) {
		return nil, !h.failed
	}
	if s := f.Walk.Snapshot; s.ThreadPointer == 0 && !f.Stopped {
		f.target.Note("JavaScript functions have no names in their first samples, as the perf sampler cannot capture them; the bpf and ptrace samplers can")
	}
	id := h.identityNow(h.field(f.closure(), h.closureShared))
	if id.shared == 0 || h.bytecodeOf(id.shared) != bytecode {
		return nil, true
	}
	seen := f.bytecodes[bytecode]
	if seen.function == nil || seen.function.id != id {
		seen = remember(f.bytecodes, bytecode, sighting{f.runtime.function(id), f.target.Now()})
	}
	if seen.since > f.Time {
		return nil, true
	}
	return seen.function, true
}
