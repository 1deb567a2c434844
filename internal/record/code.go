//go:build linux

package record

import (
	"errors"
	"fmt"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// A codeResolver is the unwind.Code of the process whose sample is being
// walked. It never loads a table itself. It starts that on another goroutine
// and fails the lookup, and the sample is walked again later.
type codeResolver struct {
	out      *profile.Writer
	binaries *live.Binaries
	namer    *namer
	tasks    *tasks
	process  *process

	modules         map[*live.Binary]*module
	kernel, unknown *module
	set             *isa.Set
	framePointer    *unwind.Rule
	// loading delivers what to do once the awaited table is there.
	loading chan func()
	// round counts the source's rounds of reading.
	round int
}

// A module is a binary that some stack passes through.
type module struct {
	id    profile.ModuleID
	kind  profile.ModuleKind
	image *image.Image // nil unless the kind is Native
	names *moduleNames
	sites map[uint64]site // by siteKey
	// checked is the round in which the file was last seen to be unchanged.
	checked int
}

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

var (
	noBinary   = &unwind.Rule{End: unwind.NoBinary}
	kernelRule = &unwind.Rule{Method: unwind.ByKernel}
)

// Epoch implements unwind.Code.
func (c *codeResolver) Epoch() unwind.Epoch { return c.process.space.Epoch() }

// load runs work on another goroutine. What it returns runs on this one.
func (c *codeResolver) load(work func() func()) {
	done := make(chan func(), 1)
	c.loading = done
	go func() { done <- work() }()
}

// loaded reports whether no table is being loaded any more.
func (c *codeResolver) loaded(wait bool) bool {
	if c.loading != nil && (wait || len(c.loading) > 0) {
		(<-c.loading)()
		c.loading = nil
	}
	return c.loading == nil
}

// place finds the module of a run-time address, and the address within it.
func (c *codeResolver) place(addr uint64) (*module, uint64) {
	m := c.process.space.Find(addr)
	if m == nil || c.loading != nil {
		return nil, 0
	}
	module := c.modules[m.Code]
	if module == nil {
		if module = c.addModule(m.Code, addr); module == nil {
			return nil, 0
		}
	}
	within := addr - m.Start + m.Offset
	switch module.kind {
	case profile.Anonymous:
		within = addr
	case profile.Native:
		linked, ok := module.image.AddrOf(image.Offset(within))
		if !ok {
			return nil, 0
		}
		within = uint64(linked)
	default:
	}
	c.process.record(c.tasks, m, module.id, addr-within)
	return module, within
}

// addModule returns nil if it must first try to read the binary from memory.
func (c *codeResolver) addModule(binary *live.Binary, addr uint64) *module {
	add := func(kind profile.ModuleKind) {
		c.modules[binary] = c.newModule(profile.Module{Path: binary.Path, BuildID: binary.BuildID, Kind: kind}, binary.Image)
	}
	switch {
	case binary.Anonymous:
		add(profile.Anonymous)
	case binary.Image != nil:
		add(profile.Native)
	default:
		pid := c.process.PID
		c.load(func() func() {
			copied, err := c.binaries.CopyFromMemory(binary, pid, addr)
			return func() {
				switch {
				case err == nil:
					c.namer.note(fmt.Sprintf("%v; it was read from memory, where only exported functions have names", binary.Err))
					binary.Image = copied
					add(profile.Native)
				case errors.Is(err, elffile.ErrNotELF) || errors.Is(binary.Err, elffile.ErrNotELF):
					add(profile.Anonymous) // a JIT that maps its code from a file
				default:
					c.namer.note(binary.Err.Error())
					add(profile.Missing)
				}
			}
		})
	}
	return c.modules[binary]
}

func (c *codeResolver) newModule(m profile.Module, im *image.Image) *module {
	id := c.out.AddModule(m)
	return &module{id: id, kind: m.Kind, image: im, names: c.namer.addModule(id, m, im), sites: map[uint64]site{}, checked: -1}
}

// Lookup implements unwind.Code.
func (c *codeResolver) Lookup(pc unwind.PC) (unwind.Site, *unwind.Rule) {
	module, within := c.place(pc.Lookup())
	if module == nil {
		return 0, nil
	}
	pc.Addr += within - pc.Lookup()
	s, known := module.sites[siteKey(pc)]
	if !known {
		rule := c.rule(module, pc)
		if rule == nil {
			return 0, nil
		}
		s = c.addSite(module, pc, rule)
	}
	return s.id, s.rule
}

// rule returns nil if a table must be loaded first.
func (c *codeResolver) rule(m *module, pc unwind.PC) *unwind.Rule {
	switch {
	case m.kind == profile.Anonymous:
		return c.framePointer
	case m.image == nil || m.checked != c.round && m.image.Changed():
		return noBinary
	}
	m.checked = c.round
	rule := m.image.RuleIfLoaded(pc)
	if rule == nil {
		c.load(func() func() {
			rule := m.image.Rule(pc)
			return func() { c.addSite(m, pc, rule) }
		})
	}
	return rule
}

func (c *codeResolver) addSite(m *module, pc unwind.PC, rule *unwind.Rule) site {
	id := c.out.AddLocation(profile.Location{Module: m.id, PC: pc, Method: rule.Method})
	s := site{unwind.Site(id), rule}
	m.sites[siteKey(pc)] = s
	// The kernel makes a signal handler return to the start of a function that
	// never called it.
	if rule.Method == unwind.BySignalFrame {
		m.names.request(id, pc.Addr, false)
	} else {
		m.names.request(id, pc.Lookup(), !pc.Returning)
	}
	return s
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

// leafSite names the pc of a sample that cannot be walked.
func (c *codeResolver) leafSite(addr uint64) unwind.Site {
	pc := unwind.PC{Addr: addr}
	if id, rule := c.Lookup(pc); rule != nil {
		return id
	}
	return c.fixedSite(&c.unknown, profile.Module{Path: "[unknown]", Kind: profile.Anonymous}, pc, noBinary)
}

// FollowsCall implements unwind.Code.
func (c *codeResolver) FollowsCall(pc unwind.PC) bool {
	module, within := c.place(pc.Lookup())
	if module == nil {
		return false
	}
	if module.image != nil {
		pc.Addr = within + 1
		return module.image.FollowsCall(pc)
	}
	process := c.process
	if !process.calls[pc.Addr] {
		const longestCall = 8
		code := isa.Bytes{Addr: pc.Addr - longestCall, Data: make([]byte, longestCall)}
		live.Read(process.PID, code.Addr, code.Data)
		if _, ok := c.set.CallBefore(code, pc.Value()); !ok {
			return false
		}
		if process.calls == nil {
			process.calls = map[uint64]bool{}
		}
		process.calls[pc.Addr] = true
	}
	return true
}
