package stopped

import (
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// A Position is a source position, with its function's name demangled.
type Position struct {
	Function, File string
	Line           int
}

func positionOf(p vm.Position) Position {
	return Position{names.Demangle(p.Function.Name), p.File, p.Line}
}

// Positions names a place: any inlined functions, innermost first, and then the
// one that holds the code. There is always at least one.
func (p Place) Positions() []Position {
	addr, im := p.PC.Lookup(), p.Module.Image()
	if p.Generated != nil {
		return []Position{{names.Demangle(p.Generated.Function.Name), p.Source.File, p.Source.Line}}
	} else if im == nil {
		return []Position{{Function: profile.Unnamed(p.Module.Path, addr)}}
	}
	// The kernel makes a handler return to a function that never called it.
	if im.Rule(p.PC).Method == unwind.BySignalFrame {
		addr = p.PC.Addr
	}
	frames := im.Frames(nil, image.Addr(addr))
	positions := make([]Position, max(1, len(frames)))
	for i, f := range frames {
		positions[i] = Position{f.Name(), f.File, f.Line}
	}
	outer := &positions[len(positions)-1]
	if symbol, ok := im.Symbol(image.Addr(addr)); symbol.Name != "" {
		outer.Function = names.Demangle(names.Original(symbol.Name))
	} else if outer.Function == "" {
		if ok {
			addr = uint64(symbol.Start)
		}
		outer.Function = profile.Unnamed(p.Module.Path, addr)
	}
	return positions
}

// A Naming is all that is known of a Site.
type Naming struct {
	Positions []Position
	Module    string
	// Tier is set for some of the frames that a runtime has named.
	Tier string
}

// Name names a Site.
func (c *Code) Name(id unwind.Site) Naming {
	s := &c.sites[id]
	if s.spot == nil {
		return Naming{Positions: s.Positions(), Module: s.Module.Name()}
	}
	n := Naming{Module: s.spot.Code.Module, Tier: s.spot.Code.Tier}
	for _, p := range s.spot.Positions {
		n.Positions = append(n.Positions, positionOf(p))
	}
	return n
}

// Prepare loads what the Positions of every Site so far will need.
func (c *Code) Prepare() {
	addrs := map[*image.Image][]image.Addr{}
	for _, s := range c.sites {
		if s.Module == nil {
			continue
		}
		if im := s.Module.Image(); im != nil {
			addrs[im] = append(addrs[im], image.Addr(s.PC.Lookup()))
		}
	}
	for im, list := range addrs {
		im.Prepare(list)
	}
}
