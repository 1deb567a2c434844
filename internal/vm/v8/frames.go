package v8

import (
	"time"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// How soon samples should be walked, while they keep showing new functions, and otherwise.
const (
	whileLearning = time.Millisecond
	atLeisure     = 8 * time.Millisecond
)

// A frame is one that is being identified.
type frame struct {
	*runtime
	*vm.Frame
	fp, sp uint64
	// frameless is set if fp is still, or again, the caller's.
	frameless    bool
	buildsCaller bool
}

// Identify implements vm.JIT.
func (r *runtime) Identify(question *vm.Frame) {
	if question.Walk == nil || question.Rule != nil {
		return
	}
	regs := &question.Walk.Frame.Regs
	f := frame{runtime: r, Frame: question, fp: regs.Values[r.arch.FP], sp: regs.Values[r.arch.SP]}
	if !regs.Known.Has(r.arch.FP) || f.InBinary && !r.Holds(f.PC.Lookup()) {
		return
	}
	known := len(r.functions) + len(r.codes.list)
	if f.InBinary || f.moveToBinary() {
		f.builtin(r.builtinShape(f.PC))
	} else {
		f.generated()
	}
	if r.unbuilt = f.buildsCaller; f.Rule == nil {
		return
	}
	f.findIsolate()
	if f.Within = atLeisure; known != len(r.functions)+len(r.codes.list) {
		f.Within = whileLearning
	}
}

func (f *frame) moveToBinary() bool {
	original, ok := f.original(f.PC.Addr)
	if ok {
		f.PC.Addr, f.InBinary = original, true
	}
	return ok
}

// sampled reads the sample's memory. It gives zero for what was not captured.
func (f *frame) sampled(addr uint64) uint64 {
	value, _ := f.Walk.Word(addr)
	return value
}

// slot gives zero for one that has yet to be pushed.
func (f *frame) slot(n uint64) uint64 {
	if f.frameless || f.fp-n*f.word < f.sp {
		return 0
	}
	return f.sampled(f.fp - n*f.word)
}

// closure returns the function that the frame was built for, or zero.
func (f *frame) closure() uint64 {
	if closure := f.slot(closureSlot); f.isObject(f.slot(markerSlot)) && f.isObject(closure) {
		return closure
	}
	return 0
}

// identityAt returns the identity that a closure had at the sample.
func (f *frame) identityAt(closure uint64) identity {
	if !f.isObject(closure) {
		return identity{}
	}
	return f.identityOf(f.sampled(closure-heapTag+f.closureShared), f.sampled)
}

// leave sets the Rule.
func (f *frame) leave(s shape) {
	// Where the instructions leave a doubt, the return address decides.
	if f.frameless = s != nil && (!s.Guess && !f.PC.Returning || f.isReturnAddress(f.returnAddress(&s.Rule))); f.frameless {
		f.Rule, f.buildsCaller = &s.Rule, s.BuildsCaller
		return
	}
	f.Rule = f.rules.plain
	if marker := f.slot(markerSlot); marker != f.marker.entry && marker != f.marker.constructEntry {
		return
	}
	switch {
	case f.rules.leavingMarkedEntry != nil && f.sampled(f.fp) == ^uint64(0)>>(64-8*f.word):
		f.Rule = f.rules.leavingMarkedEntry
	case f.fp-f.sp < uint64(f.rules.exitSlot)*f.word: // some registers may not be in their slots
		f.Rule = f.rules.halfEntry
	default:
		f.Rule = f.rules.leavingEntry
	}
}

func (f *frame) returnAddress(rule *unwind.Rule) uint64 {
	value, _ := f.Walk.Frame.Regs.Get(rule.PC.Base)
	if rule.PC.Kind == unwind.AtCFA {
		value = f.sampled(f.sp + uint64(rule.CFA.Offset+rule.PC.Offset))
	}
	return value & f.arch.CodeMask
}

// builtin identifies a frame of the binary's own code. If its closure has a script,
// that is the interpreter, or a helper of compiled code.
func (f *frame) builtin(s shape) {
	if f.leave(s); f.closure() == 0 {
		return
	}
	function, lost := f.function()
	switch offset := f.slot(bytecodeOffsetSlot); {
	case function == nil:
		if lost && f.isInterpreted() {
			f.Spot = f.unnamed(unknownName)
		}
	case function.script == nil:
	case f.isInterpreted():
		// The offset is from the tagged pointer to the bytecode.
		f.Spot = function.spot(interpreted, f.lineAt(function, f.smi(offset)+heapTag-int(f.bytecodeData)))
	case f.PC.Returning:
		f.Spot = function.spot("", 0)
	}
}

func (f *frame) isInterpreted() bool {
	offset := f.slot(bytecodeOffsetSlot)
	return f.isObject(f.slot(bytecodeSlot)) && offset&heapTag == 0 && f.smi(offset) >= int(f.bytecodeData)-2*heapTag
}

// function returns that of the frame's closure. Lost is set if there is none to be
// had, although the target could be read.
func (f *frame) function() (_ *function, lost bool) {
	if id := f.identityAt(f.closure()); id.shared != 0 {
		return f.runtime.function(id), true
	}
	return f.functionByBytecode()
}

func (r *runtime) unnamed(name string) *vm.Spot {
	if r.nameless[name] == nil {
		r.nameless[name] = vm.Placeholder(module, name)
	}
	return r.nameless[name]
}

// generated identifies a frame in memory that has no file.
func (f *frame) generated() {
	if f.slot(markerSlot) == f.marker.wasm {
		f.withoutCode(wasmName)
		return
	}
	// Code dies only in a full collection, so a function is not at its old address
	// again this soon.
	const trusted = 30 * time.Millisecond
	addr := f.PC.Lookup()
	old := f.codes.find(addr)
	if old != nil && (f.Time-old.checked < trusted && !f.Stopped || f.check(old)) && f.inCode(old) {
		return
	}
	if now := f.search(addr); now != nil && now != old && f.check(now) && f.inCode(now) {
		return
	}
	switch {
	case f.moveToBinary():
		f.builtin(f.builtinShape(f.PC))
	case old != nil && f.inCode(old): // it has died since the sample
	case f.slot(markerSlot)&heapTag == 0 && f.wasmMarkers>>(f.slot(markerSlot)/2)&1 != 0:
		f.withoutCode(wasmName)
	default:
		f.withoutCode(unknownName)
	}
	// Baseline code does not say whose it is, and has no closure while it leaves its frame.
	if c := f.codes.find(addr); f.Rule == nil && c != nil && c.Tier == baseline && f.check(c) {
		f.leave(f.shapeOf(c))
		f.Spot = f.unnamed(unknownName)
	}
}

func (f *frame) check(c *code) bool {
	if !f.heap.isStillThere(c) {
		return false
	}
	c.checked = f.Time
	return true
}

// search reads the code at addr, unless that page is known to have none of V8's.
func (f *frame) search(addr uint64) *code {
	const page, patience = 4096, 100 * time.Millisecond
	// Code that has just died would have been JavaScript, with a closure.
	if at, barren := f.codes.barren[addr/page]; barren && f.Time-at < patience && f.closure() == 0 {
		return nil
	}
	c := f.readCode(addr)
	if c == nil && !f.findCopy(addr) {
		if f.codes.barren == nil {
			f.codes.barren = map[uint64]time.Duration{}
		}
		remember(f.codes.barren, addr/page, f.Time)
	}
	return c
}

// inCode reports whether the frame was running some code, and if so identifies it.
func (f *frame) inCode(c *code) bool {
	p := c.places[pcKey(f.PC)]
	if p == nil {
		p = &place{shape: f.shapeOf(c)}
		c.places[pcKey(f.PC)] = p
	}
	if c.Tier == "" && c.Function.Name == "" { // a copy of the interpreter's entry
		f.builtin(p.shape)
		return true
	}
	s := p.shape
	if f.unbuilt && len(f.Walk.Passed) == 1 {
		s = f.rules.entering
	}
	if f.leave(s); !f.belongsTo(c) {
		f.Rule = nil
		return false
	}
	if p.spot == nil {
		p.spot = f.spotAt(c, f.PC)
	}
	f.Spot = p.spot
	return true
}

func (f *frame) shapeOf(c *code) shape {
	text := c.text()
	if f.PC.Returning {
		return nil
	}
	if c.Tier != baseline || f.arch.HasLink {
		return f.shapeIn(text, f.PC)
	}
	// Here, a builtin builds the frame, and another leaves it.
	for at := c.Start; at < f.PC.Addr; {
		in := f.set.Decode(text, at)
		if at += uint64(in.Size); in.Flow == isa.Invalid || in.Flow == isa.Call {
			return nil
		}
	}
	return f.rules.entering
}

// belongsTo compares some code, which was read at another time, with the sample.
func (f *frame) belongsTo(c *code) bool {
	if c.Tier == "" {
		return f.Stopped || f.closure() == 0 || c.Function.Name == wasmName && f.heap.isStillThere(c)
	}
	closure := f.closure()
	if closure == 0 && len(f.Walk.Passed) <= 1 { // in a prologue, or else past an epilogue
		closure, _ = f.Walk.Snapshot.Regs.Get(f.rules.closure)
	}
	id := f.identityAt(closure)
	if c.function == nil {
		function := f.runtime.function(id)
		if function == nil && closure == f.closure() {
			function, _ = f.functionByBytecode()
		}
		if function == nil || function.script == nil || !f.adopt(c, function) {
			return false
		}
	}
	if id.shared != 0 && id.number == c.function.id.number {
		c.since = min(c.since, f.Time)
		return true
	}
	if id.shared != 0 && closure == f.closure() {
		return false
	}
	// Baseline code has no number, and a dead function can still point at its address.
	if c.Tier == baseline && !f.Stopped {
		function, _ := f.functionByBytecode()
		return function != nil && function.id.number == c.function.id.number
	}
	// What was there before the sample, and is there still, was there then.
	return f.Stopped || c.since <= f.Time && f.heap.isStillThere(c)
}

// withoutCode identifies a frame whose code has died, or is no object of the heap.
// Unless it looks like one of V8's, it is left to others.
func (f *frame) withoutCode(name string) {
	if name != wasmName && f.closure() == 0 {
		return
	}
	var s shape
	if !f.PC.Returning {
		window, stop := f.Walk.Snapshot.Memory.Window(f.PC.Addr)
		if stop != unwind.Unstopped {
			if name == wasmName {
				f.Spot = f.unnamed(name)
			}
			return
		}
		// A jump out of these few bytes is no sign of a tail call.
		if s = f.shapeIn(isa.Bytes{Addr: window.Addr, Data: window.Bytes}, f.PC); s != nil && s.Guess {
			s = nil
		}
	}
	if f.leave(s); name == wasmName {
		f.Spot = f.unnamed(name)
	} else if function, lost := f.function(); function != nil && function.script != nil {
		f.Spot = function.spot("", 0)
	} else if lost {
		f.Spot = f.unnamed(name)
	}
}
