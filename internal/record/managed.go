package record

import (
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// mayBeManaged reports whether the frames at a place are for a JIT to identify.
// Not every source sees all the memory that a JIT maps.
func (c *codeResolver) mayBeManaged(m *module, within uint64) bool {
	runtimes := c.process.runtimes
	if m == nil {
		return c.loading == nil && runtimes.HasJIT()
	}
	return m.kind == profile.Anonymous || m.image != nil && runtimes.Claims(m.image, within) != 0
}

// Identify implements unwind.Identifier.
func (c *codeResolver) Identify(t *unwind.Transition) {
	c.frame = vm.Frame{PC: t.Frame.PC, Walk: t}
	t.Frame.Site, t.Rule = c.identify(&c.frame)
}

// Rescue implements unwind.Rescuer.
func (c *codeResolver) Rescue(t *unwind.Transition, stop unwind.Stop) bool {
	return c.loading == nil && c.process.runtimes.Rescue(t, stop)
}

// identify is Lookup, with the help of the process's runtimes.
func (c *codeResolver) identify(f *vm.Frame) (unwind.Site, *unwind.Rule) {
	module, within := c.place(f.PC.Lookup())
	if !c.mayBeManaged(module, within) {
		return c.plainSite(module, within, f.PC)
	}
	if f.Sample, f.InBinary = c.sample, module != nil && module.image != nil; f.InBinary {
		f.PC.Addr += c.process.runtimes.Claims(module.image, within) - f.PC.Lookup()
	}
	asked := f.PC
	if c.process.runtimes.Identify(c.locateGenerated(f)); f.Spot != nil {
		rule := f.Rule
		if rule == nil {
			rule = c.framePointer
		}
		return c.managed.site(f.Spot, rule.Method), rule
	}
	if f.PC != asked {
		module, within = c.place(f.PC.Lookup())
	}
	if f.Rule == nil || module == nil {
		return c.plainSite(module, within, f.PC)
	}
	pc := f.PC
	pc.Addr += within - pc.Lookup()
	s, known := module.sites[siteKey(pc)]
	if !known {
		s = c.addSite(module, pc, f.Rule)
	}
	return s.id, f.Rule
}

// locateGenerated sets the Generated of a frame, and returns the frame.
func (c *codeResolver) locateGenerated(f *vm.Frame) *vm.Frame {
	if !f.InBinary {
		if m := c.process.space.Find(f.PC.Lookup()); m != nil && m.Code.Generated != nil {
			f.Generated = new(c.process.describe(m))
		}
	}
	return f
}

// managedNames puts what JITs have named in the profile.
type managedNames struct {
	out       *profile.Writer
	modules   map[string]profile.ModuleID
	functions map[managedFunction]profile.FunctionID
}

type managedFunction struct {
	module profile.ModuleID
	vm.Function
}

func newManagedNames(out *profile.Writer) managedNames {
	return managedNames{out, map[string]profile.ModuleID{}, map[managedFunction]profile.FunctionID{}}
}

func (n *managedNames) site(spot *vm.Spot, method unwind.Method) unwind.Site {
	if spot.Site == 0 {
		spot.Site = unwind.Site(n.out.AddLocation(profile.Location{Module: n.module(spot.Code.Module), PC: spot.PC, Method: method}))
		n.name(spot)
	}
	return spot.Site
}

func (n *managedNames) module(path string) profile.ModuleID {
	if n.modules[path] == 0 {
		n.modules[path] = n.out.AddModule(profile.Module{Path: path, Kind: profile.Managed})
	}
	return n.modules[path]
}

// name gives a Spot's location, if it has one, the Spot's present names.
func (n *managedNames) name(spot *vm.Spot) {
	if spot.Site == 0 {
		return
	}
	code, module := spot.Code, n.module(spot.Code.Module)
	if code.ID == 0 && len(spot.Positions) > 0 {
		id := n.out.AddCode(profile.Code{Function: n.function(module, code.Function), Start: code.Start, End: code.End, Tier: code.Tier})
		if code.ID = uint32(id); len(code.Bytes) > 0 {
			n.out.SetBytes(id, code.Bytes)
		}
	}
	frames := make([]profile.Frame, len(spot.Positions))
	for i, p := range spot.Positions {
		frames[i] = profile.Frame{Function: n.function(module, p.Function), File: p.File, Line: p.Line}
	}
	n.out.SetFrames(profile.LocationID(spot.Site), profile.CodeID(code.ID), frames)
}

func (n *managedNames) function(module profile.ModuleID, f vm.Function) profile.FunctionID {
	key := managedFunction{module, f}
	if n.functions[key] == 0 {
		n.functions[key] = n.out.AddFunction(profile.Function{Symbol: f.Name, Module: module, File: f.File, Line: f.Line})
	}
	return n.functions[key]
}
