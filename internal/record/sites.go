package record

import (
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

type site struct {
	id   unwind.Site
	rule *unwind.Rule
}

func siteKey(pc unwind.PC) uint64 {
	if pc.Returning {
		return pc.Addr<<1 | 1
	}
	return pc.Addr << 1
}

func (c *codeResolver) addSite(m *module, pc unwind.PC, rule *unwind.Rule) site {
	method := rule.Method
	if rule.Switches {
		method = unwind.ByRuntime
	}
	s := site{c.addLocation(m, pc, method), rule}
	m.sites[siteKey(pc)] = s
	return s
}

func (c *codeResolver) addLocation(m *module, pc unwind.PC, method unwind.Method) unwind.Site {
	id := c.out.AddLocation(profile.Location{Module: m.id, PC: pc, Method: method})
	// The kernel makes a signal handler return to the start of a function that
	// never called it.
	if method == unwind.BySignalFrame {
		m.names.request(id, pc.Addr, false)
	} else {
		m.names.request(id, pc.Lookup(), !pc.Returning)
	}
	return unwind.Site(id)
}

func (c *codeResolver) fixedSite(m **module, description profile.Module, pc unwind.PC, rule *unwind.Rule) unwind.Site {
	if *m == nil {
		*m = c.newModule(description, nil)
	}
	s, known := (*m).sites[siteKey(pc)]
	if !known {
		s = c.addSite(*m, pc, rule)
	}
	return s.id
}

func (c *codeResolver) kernelSite(pc unwind.PC) unwind.Site {
	return c.fixedSite(&c.kernel, profile.Module{Path: "[kernel]", Kind: profile.Kernel}, pc, kernelRule)
}

// site names a pc that cannot be walked from.
func (c *codeResolver) site(pc unwind.PC) unwind.Site {
	if id, rule := c.identify(&vm.Frame{PC: pc}); rule != nil {
		return id
	}
	return c.fixedSite(&c.unknown, profile.Module{Path: "[unknown]", Kind: profile.Anonymous}, pc, noBinary)
}

// chainSite names a pc of a recorded chain, and returns its rule.
func (c *codeResolver) chainSite(pc unwind.PC) (unwind.Site, *unwind.Rule) {
	frame := vm.Frame{PC: pc}
	id, rule := c.identify(&frame)
	if rule == nil {
		return c.site(pc), noBinary
	}
	if rule.End == unwind.Root || rule.Method == unwind.BySignalFrame || frame.Spot != nil {
		return id, rule
	}
	module, within := c.place(frame.PC.Lookup())
	pc = frame.PC
	pc.Addr += within - pc.Lookup()
	if module.chained[siteKey(pc)] == 0 {
		module.chained[siteKey(pc)] = c.addLocation(module, pc, unwind.ByFramePointer)
	}
	return module.chained[siteKey(pc)], rule
}
