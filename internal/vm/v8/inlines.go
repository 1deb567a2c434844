package v8

import (
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// spotAt expands what was inlined at a pc.
func (r *runtime) spotAt(c *code, pc unwind.PC) *vm.Spot {
	spot := &vm.Spot{Code: &c.Code, PC: pc}
	if c.function == nil {
		spot.Positions = []vm.Position{{Function: c.Function}}
		return spot
	}
	before, after := r.positionsAround(c, pc)
	if before == 0 || after == 0 {
		before, after = r.positionsAround(c, r.endOfSlowPath(c, pc))
	}
	// Calls are numbered after their callers.
	for before.inlining() != after.inlining() {
		if before.inlining() < after.inlining() {
			before, after = after, before
		}
		_, before = c.callOf(before)
	}
	for outermost := false; !outermost; {
		f, caller := c.callOf(before)
		if f.script != nil {
			line := f.script.line(before.position())
			if line != f.script.line(after.position()) {
				line = 0
			}
			spot.Positions = append(spot.Positions, f.at(line))
		}
		outermost, before, after = before.inlining() < 0, caller, caller
	}
	return spot
}

// positionsAround returns the position of a pc twice, or those on either side of it.
// Zero is no position.
func (r *runtime) positionsAround(c *code, pc unwind.PC) (before, after sourcePosition) {
	if c.checkpoints != nil {
		return c.checkpoints.around(r.set, c.text(), pc)
	}
	// TurboFan's last entry also covers the slow paths and exits that follow all blocks.
	if i := c.positions.find(int(pc.Lookup() - c.Start)); i >= 0 && (i < len(c.positions)-1 || c.Tier == baseline) {
		return c.positions[i].source, c.positions[i].source
	}
	return 0, 0
}

// endOfSlowPath returns where code that is out of line, such as a write barrier, goes
// back to. That is just after what it belongs to. For any other code it returns pc.
func (r *runtime) endOfSlowPath(c *code, pc unwind.PC) unwind.PC {
	const longest = 64
	for at, steps := pc.Addr, 0; steps < longest; steps++ {
		switch in := r.set.Decode(c.text(), at); {
		case in.Flow == isa.Next || in.Flow == isa.Call || in.Flow == isa.Jump && in.Conditional:
			at += uint64(in.Size)
		case in.Flow == isa.Jump && c.Start < in.To && in.To < pc.Addr:
			return unwind.PC{Addr: in.To - 1}
		default:
			return pc
		}
	}
	return pc
}

func (c *code) text() isa.Bytes { return isa.Bytes{Addr: c.Start, Data: c.Bytes} }

// callOf returns the function that a position is in, and where that was inlined.
func (c *code) callOf(p sourcePosition) (f *function, caller sourcePosition) {
	switch id := p.inlining(); {
	case id < 0:
		return c.function, 0
	case id >= len(c.inlined) || c.inlined[id].caller.inlining() >= id:
		return &function{}, 0
	default:
		return c.inlined[id].function, c.inlined[id].caller
	}
}
