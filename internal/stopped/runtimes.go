package stopped

import (
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/internal/vm/known"
	"github.com/unspool/unspool/unwind"
)

// FindRuntimes has the runtimes of the modules that walks pass through help with them.
func (c *Code) FindRuntimes() { c.findRuntimes(false) }

// FindJITs is FindRuntimes for only those that generate or interpret code.
func (c *Code) FindJITs() { c.findRuntimes(true) }

func (c *Code) findRuntimes(onlyJITs bool) {
	c.Runtimes = vm.NewProcess(target{c}, known.Protocols)
	c.Runtimes.OnlyJITs = onlyJITs
	for _, m := range c.used {
		c.attach(m)
	}
}

func (c *Code) attach(module *Module) {
	if c.Runtimes == nil {
		return
	}
	if module.Open == nil {
		// Code that has no file was generated, and a walk may start there.
		defer c.hasRuntime()
	}
	plugin := known.Plugin(module.Image())
	if plugin == nil {
		return
	}
	layout, err := plugin.Learn(module.Image())
	if err != nil {
		c.problems = append(c.problems, err)
		return
	}
	for m := range c.space.All() {
		if m.Code == module {
			c.Runtimes.Attach(layout, vm.Mapping{Start: m.Start, End: m.End, Offset: m.Offset, Image: module.Image()})
		}
	}
}

// hasRuntime is HasRuntime for a walk, which can ask at every frame.
func (c *Code) hasRuntime() bool {
	if !c.searched {
		c.searched = true
		c.found = c.HasRuntime()
	}
	return c.found
}

// HasRuntime reports whether any module holds a runtime that a plug-in knows.
func (c *Code) HasRuntime() (found bool) {
	for m := range c.space.All() {
		if known.Plugin(m.Code.Image()) != nil {
			c.Locate(unwind.PC{Addr: m.End - 1})
			found = true
		}
	}
	return found
}

// IsChained reports whether a pc may be in the code of a vm.Chainer, or in a snapshot of one.
func (c *Code) IsChained(pc unwind.PC) bool {
	place := c.Locate(pc)
	if place.Module != nil && place.Module.Image() != nil && place.Module.Image().IsDartSnapshot() {
		return true
	}
	return c.mayBeManaged(place) && c.Runtimes.HasChainer()
}

// IsLocalCall reports whether a call stays in the frame that makes it; see vm.Code.LocalCalls.
func (c *Code) IsLocalCall(from, to uint64) bool {
	if !c.Runtimes.HasJIT() || !c.mayBeManaged(c.Locate(unwind.PC{Addr: from})) {
		return false
	}
	spot := c.Ask(unwind.PC{Addr: from}, nil).Spot
	return spot != nil && spot.Code.LocalCalls && spot.Code.Start < to && to < spot.Code.End
}

// mayBeManaged reports whether the frames at a place are for a JIT to identify.
func (c *Code) mayBeManaged(place Place) bool {
	switch {
	case c.Runtimes == nil:
		return false
	case place.Module == nil:
		return c.Runtimes.HasJIT()
	}
	im := place.Module.Image()
	return im == nil || c.Runtimes.Claims(im, place.PC.Lookup()) != 0
}

// Ask returns what the runtimes know of a frame that Lookup says Varies. The walk may be nil.
func (c *Code) Ask(pc unwind.PC, walk *unwind.Transition) vm.Frame {
	f := vm.Frame{Sample: vm.Sample{Stopped: true, Step: c.Step}, PC: pc, Walk: walk}
	if place := c.Locate(f.PC); place.Module != nil && place.Module.Image() != nil {
		f.InBinary = true
		f.PC.Addr += c.Runtimes.Claims(place.Module.Image(), place.PC.Lookup()) - f.PC.Lookup()
	}
	if c.Runtimes.Identify(&f); f.Spot != nil && len(f.Spot.Positions) == 0 {
		f.Spot = nil
	}
	return f
}

// Describe is Locate, with the name that a JIT has for generated code.
func (c *Code) Describe(pc unwind.PC) Place {
	place := c.Locate(pc)
	if place.Module != nil && place.Module.Open == nil && c.Runtimes != nil {
		if spot := c.Ask(pc, nil).Spot; spot != nil {
			place.Generated, place.Source = spot.Code, positionOf(spot.Positions[0])
		}
	}
	return place
}

// Identify implements unwind.Identifier.
func (c *Code) Identify(t *unwind.Transition) {
	f := c.Ask(t.Frame.PC, t)
	t.Frame.Site, t.Rule = c.plainSite(c.Locate(f.PC), f.PC)
	if f.Rule != nil && (t.Rule != nil || f.Spot != nil) {
		t.Rule = f.Rule
	}
	if spot := f.Spot; spot != nil {
		if spot.Site == 0 {
			spot.Site, c.sites = unwind.Site(len(c.sites)), append(c.sites, site{spot: spot})
		}
		t.Frame.Site = spot.Site
	}
}

// Rescue implements unwind.Rescuer.
func (c *Code) Rescue(t *unwind.Transition, stop unwind.Stop) bool {
	return c.Runtimes != nil && c.hasRuntime() && c.Runtimes.Rescue(t, stop)
}
