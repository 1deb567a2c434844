package record

import (
	"errors"
	"fmt"
	"time"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// A codeResolver is the unwind.Code of the process whose sample is being
// walked. It never loads a table itself. It starts that on another goroutine
// and fails the lookup, and the sample is walked again later.
type codeResolver struct {
	out     *profile.Writer
	host    source.Host
	namer   *namer
	tasks   *tasks
	process *process
	sample  vm.Sample
	frame   vm.Frame // scratch
	managed managedNames

	modules         map[*source.Binary]*module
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
	// chained has the sites of pcs that another tool has found.
	chained map[uint64]unwind.Site
	// fromSP has the rules for frames of which only sp is known. Some are nil.
	fromSP map[uint64]*unwind.Rule
	// checked is the round in which the file was last seen to be unchanged.
	checked int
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

// loaded reports whether no table is being loaded any more. It waits for one
// until giveUp is ready.
func (c *codeResolver) loaded(giveUp <-chan time.Time) bool {
	if c.loading == nil {
		return true
	}
	if len(c.loading) > 0 {
		giveUp = nil
	}
	select {
	case finish := <-c.loading:
		finish()
		c.loading = nil
		return true
	case <-giveUp:
		return false
	}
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
func (c *codeResolver) addModule(binary *source.Binary, addr uint64) *module {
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
			copied, err := c.host.CopyFromMemory(binary, pid, addr)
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
	return &module{
		id: id, kind: m.Kind, image: im, names: c.namer.addModule(id, m, im),
		sites: map[uint64]site{}, chained: map[uint64]unwind.Site{}, fromSP: map[uint64]*unwind.Rule{}, checked: -1,
	}
}

// Lookup implements unwind.Code.
func (c *codeResolver) Lookup(pc unwind.PC) (unwind.Site, *unwind.Rule) {
	module, within := c.place(pc.Lookup())
	if c.mayBeManaged(module, within) {
		return 0, vm.Varies
	}
	return c.plainSite(module, within, pc)
}

// plainSite is Lookup without the help of any runtime.
func (c *codeResolver) plainSite(module *module, within uint64, pc unwind.PC) (unwind.Site, *unwind.Rule) {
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
		return c.anonymousRule(pc)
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

// anonymousRule knows the signal trampolines that arm's kernel and qemu-user keep
// in a page of their own.
func (c *codeResolver) anonymousRule(pc unwind.PC) *unwind.Rule {
	if c.set.Arch.HasLink {
		const longest = 16
		code := isa.Bytes{Addr: pc.Addr, Data: make([]byte, longest)}
		c.host.Read(c.process.PID, code.Addr, code.Data)
		if rule, ok := flow.New(c.set, flow.Bare{Text: code}).SignalRule(pc); ok {
			return &rule
		}
	}
	return c.framePointer
}

// isThumb tells the mode of a pc that lacks it.
func (c *codeResolver) isThumb(addr uint64) bool {
	module, within := c.place(addr)
	return addr%4 != 0 || module != nil && module.image != nil && module.image.IsThumb(image.Addr(within))
}

// Resume implements unwind.Resumer.
func (c *codeResolver) Resume(t *unwind.Transition) unwind.Stop {
	if t.Rule.Switches {
		return c.process.runtimes.Resume(t)
	}
	// A sleeping thread shows no register but sp, and a copy of a stack can lack
	// the slot of another.
	pc := t.Frame.PC
	module, within := c.place(pc.Lookup())
	if module == nil || module.image == nil {
		return unwind.LostRegister
	}
	pc.Addr += within - pc.Lookup()
	rule, known := module.fromSP[siteKey(pc)]
	if !known {
		c.load(func() func() {
			rule := module.image.RuleFromSP(pc)
			return func() { module.fromSP[siteKey(pc)] = rule }
		})
	}
	if t.Rule = rule; rule == nil {
		return unwind.LostRegister
	}
	return unwind.Unstopped
}

// FollowsCall implements unwind.Code.
func (c *codeResolver) FollowsCall(pc unwind.PC) bool {
	module, within := c.place(pc.Lookup())
	if module == nil && !c.process.runtimes.HasJIT() {
		return false
	}
	if module != nil && module.image != nil {
		pc.Addr = within + 1
		return module.image.FollowsCall(pc)
	}
	process := c.process
	if follows, known := process.runtimes.FollowsCall(c.locateGenerated(&vm.Frame{Sample: c.sample, PC: pc})); known {
		return follows
	}
	if !process.calls[pc.Addr] {
		const longestCall = 8
		code := isa.Bytes{Addr: pc.Addr - longestCall, Data: make([]byte, longestCall)}
		c.host.Read(process.PID, code.Addr, code.Data)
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
