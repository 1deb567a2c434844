package v8

import (
	"cmp"

	"github.com/unspool/unspool/internal/vm"
)

// An identity tells a function from any other that the process has or will have.
type identity struct {
	// shared is the address of its SharedFunctionInfo, and script that of its Script.
	shared, script uint64
	number
}

// A number is the part of an identity that stays when objects move.
type number struct{ scriptID, literalID uint64 }

// A wordReader reads the memory of a sample, or the heap. It gives zero for what
// is not there.
type wordReader func(addr uint64) uint64

// identityOf takes a SharedFunctionInfo. The zero identity is none.
func (l *layout) identityOf(shared uint64, read wordReader) identity {
	if !l.isObject(shared) {
		return identity{}
	}
	id := identity{shared: shared, script: read(shared - heapTag + l.sharedScript)}
	if !l.isObject(id.script) {
		return identity{}
	}
	// The number of the function within its script follows 32 bits of flags.
	id.literalID = read(shared-heapTag+l.sharedFlags+8-l.word) >> (8*l.word - 32)
	id.scriptID = read(id.script - heapTag + l.scriptID())
	return id
}

func (h *heap) identityNow(shared uint64) identity {
	return h.identityOf(shared, func(addr uint64) uint64 { return h.uint(addr, h.word) })
}

func (h *heap) stillHas(id identity) bool {
	h.forget()
	return h.identityNow(id.shared) == id
}

// A function is what has been read of one.
type function struct {
	vm.Function
	id identity
	// script is nil for a builtin.
	script *script
	// positions is nil until it has been read.
	positions positionTable
	// versions stand for its code where that is no object: by tier, and then by line.
	versions map[string]*vm.Code
	spots    map[lineKey]*vm.Spot
}

type lineKey struct {
	tier string
	line int
}

// function returns nil if the heap no longer has that identity.
func (r *runtime) function(id identity) *function {
	if f := r.functions[id]; f != nil || id.shared == 0 {
		return f
	}
	// The collector may run between any two reads.
	h := &r.heap
	defer func(failed bool) { h.failed = failed }(h.failed)
	h.begin()
	f := &function{id: id, script: r.script(id.script)}
	f.Function = h.declaration(id.shared, f.script)
	if h.forget(); h.failed || h.declaration(id.shared, f.script) != f.Function || !h.stillHas(id) {
		return nil
	}
	return remember(r.functions, id, f)
}

func (h *heap) declaration(shared uint64, s *script) (d vm.Function) {
	if !h.expect(h.is(shared, h.typeOf.shared)) {
		return d
	}
	position, named := -1, h.field(shared, h.sharedName)
	if h.is(named, h.typeOf.scope) {
		d.Name, position = h.scope(named)
	} else {
		d.Name = h.text(named)
	}
	if s == nil {
		return d
	}
	d.File, d.Line, d.Column = s.name, s.line(position), position
	if d.Name == "" {
		d.Name = vm.Anonymous(s.name, d.Line)
	}
	return d
}

// scope reads a function's name and position from its ScopeInfo. After the names
// and the flags of its locals come its name, a slot number, the name that the parser
// has inferred if it is a real function, and in older releases its position.
func (h *heap) scope(scope uint64) (name string, position int) {
	const mostInlineNames, mostLocals = 74, 1 << 23
	locals := uint64(h.smi(h.field(scope, h.scopeLocals)))
	if !h.expect(locals < mostLocals) {
		return "", -1
	}
	names := locals
	if locals > mostInlineNames {
		names = 1 // a hash table
	}
	at := h.scopeFirstLocal + h.word*(names+locals)
	positionAt := h.scopeLocals + h.word
	positionFirst := positionAt != h.scopeFirstLocal
	if positionFirst && h.int32(scope, h.word)&scopeTypeMask == moduleScope {
		at += h.word // its count of variables
	}
	name = h.text(h.field(scope, at))
	if at += 2 * h.word; h.isFunctionScope(scope, at, positionFirst) {
		name, at = cmp.Or(name, h.text(h.field(scope, at))), at+h.word
	}
	if !positionFirst {
		positionAt = at
	}
	return name, h.smi(h.field(scope, positionAt))
}

// The flags of a ScopeInfo, in the releases that have the position first.
const (
	scopeTypeMask   = 15
	moduleScope     = 5
	hasInferredName = 1 << 14
)

func (h *heap) isFunctionScope(scope, inferredAt uint64, positionFirst bool) bool {
	if positionFirst {
		return h.int32(scope, h.word)&hasInferredName != 0
	}
	return h.isObject(h.field(scope, inferredAt))
}

// bytecodeOf returns a function's BytecodeArray, which other objects can stand before.
func (h *heap) bytecodeOf(shared uint64) uint64 {
	data := h.field(shared, h.word)
	if h.is(data, h.typeOf.code) {
		data = h.field(data, h.codeData*h.word)
	}
	if h.is(data, h.typeOf.interpreterData) {
		data = h.field(data, h.word)
	}
	h.expect(h.is(data, h.typeOf.bytecode))
	return data
}

// lineAt returns the line of an offset in a function's bytecode, or zero.
func (r *runtime) lineAt(f *function, offset int) int {
	if h := &r.heap; f.positions == nil {
		h.begin()
		table := h.positions(h.field(h.bytecodeOf(f.id.shared), h.bytecodePositions*h.word))
		if !h.failed && h.stillHas(f.id) {
			f.positions = table
		}
	}
	if i := f.positions.find(offset); i >= 0 {
		return f.script.line(f.positions[i].source.position())
	}
	return 0
}

func (f *function) at(line int) vm.Position {
	return vm.Position{Function: f.Function, File: f.File, Line: line}
}

// spot returns the Spot of a line, in code of which no more is known than a tier.
func (f *function) spot(tier string, line int) *vm.Spot {
	key := lineKey{tier, line}
	if spot := f.spots[key]; spot != nil {
		return spot
	}
	if f.spots == nil {
		f.versions, f.spots = map[string]*vm.Code{}, map[lineKey]*vm.Spot{}
	}
	if f.versions[tier] == nil {
		f.versions[tier] = &vm.Code{Module: module, Function: f.Function, Tier: tier}
	}
	f.spots[key] = &vm.Spot{Code: f.versions[tier], Positions: []vm.Position{f.at(line)}}
	return f.spots[key]
}
