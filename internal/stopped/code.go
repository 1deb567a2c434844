// Package stopped is the code and memory of a process that is not running: one
// in a core dump, or one that a debugger holds.
package stopped

import (
	"path"
	"sync"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/space"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// A Module is a file that is mapped, or memory that has none.
type Module struct {
	Path string
	// Open is called once, when the module is first needed. It is nil if there
	// is no file.
	Open func() (*image.Image, error)

	once  sync.Once
	image *image.Image
	err   error
	// payload is that of a binary which is appended to this one.
	payload *Module
}

// Loaded returns the Module of an Image that is already open.
func Loaded(im *image.Image) *Module {
	return &Module{Path: im.Path(), Open: func() (*image.Image, error) { return im, nil }}
}

// Image returns nil if there is no file, or if that cannot be used.
func (m *Module) Image() *image.Image {
	m.once.Do(func() {
		if m.Open != nil {
			m.image, m.err = m.Open()
		}
	})
	return m.image
}

// at is image.Image.At for a Module.
func (m *Module) at(offset uint64) *Module {
	if m.Image() == nil || m.image.At(image.Offset(offset)) == m.image {
		return m
	}
	if m.payload == nil {
		m.payload = Loaded(m.image.At(image.Offset(offset)))
	}
	return m.payload
}

// Name returns the module's file name.
func (m *Module) Name() string { return path.Base(m.Path) }

// A Place is a pc in a Module. Its address is a link-time one if the module has
// an Image, an offset in the file if that is missing, and else a run-time one.
type Place struct {
	Module *Module
	PC     unwind.PC
	// Generated and Source are set by Describe, for code that a JIT has named.
	Generated *vm.Code
	Source    Position
}

type site struct {
	Place
	rule *unwind.Rule
	// spot is set in place of those for a frame that a runtime has named.
	spot *vm.Spot
}

// Code is the unwind.Code of a stopped process.
type Code struct {
	// Refresh, if set, is called when a pc is in no mapping, and may add some.
	Refresh func()
	// Runtimes is nil until FindRuntimes.
	Runtimes *vm.Process
	// Origin may be nil.
	Origin vm.Origin
	// Step must be changed whenever the process has run on.
	Step int

	arch     *arch.Arch
	space    *space.Space[*Module]
	bare     *flow.Analyzer
	text     memoryText
	siteIDs  map[Place]unwind.Site
	sites    []site
	used     []*Module
	isUsed   map[*Module]bool
	problems []error
	// searched is set once every module has been looked at, and found if one had a runtime.
	searched, found bool
}

// NewCode returns a Code with nothing mapped. Code without a file is read from memory.
func NewCode(a *arch.Arch, memory unwind.Memory) *Code {
	text := memoryText{memory}
	return &Code{
		arch: a, space: space.New[*Module](), text: text, bare: flow.New(flow.SetFor(a, 0), flow.Bare{Text: text}),
		siteIDs: map[Place]unwind.Site{}, sites: make([]site, 1), isUsed: map[*Module]bool{},
	}
}

type memoryText struct{ unwind.Memory }

func (t memoryText) At(addr uint64) []byte {
	window, stop := t.Window(addr)
	if stop != unwind.Unstopped {
		return nil
	}
	return window.Bytes[addr-window.Addr:]
}

// Map puts a part of a module at an address, in place of what was there.
func (c *Code) Map(start, end, offset uint64, m *Module) {
	if old := c.space.Find(start); old == nil || old.Code != m || old.Start != start || old.End != end {
		c.space.Map(space.Mapping[*Module]{Start: start, End: end, Offset: offset, Code: m})
	}
}

// MapImage maps all the code of a binary whose addresses are moved up by bias.
func (c *Code) MapImage(m *Module, bias uint64) {
	for _, s := range m.Image().Layout().Segments {
		if s.Executable {
			c.Map(uint64(s.Start)+bias, uint64(s.End)+bias, uint64(s.Offset), m)
		}
	}
}

// Locate returns the Place of a pc. Its Module is nil if no code is there.
func (c *Code) Locate(pc unwind.PC) Place {
	m := c.space.Find(pc.Lookup())
	if m == nil && c.Refresh != nil {
		c.Refresh()
		m = c.space.Find(pc.Lookup())
	}
	// qemu-user returns from signal handlers to the very start of a page.
	if start := c.space.Find(pc.Addr); start != nil && start.Code.Open == nil && start.Start == pc.Addr {
		m = start
	}
	if m == nil {
		return Place{}
	}
	module := m.Code.at(m.Offset)
	if !c.isUsed[module] {
		c.isUsed[module], c.used = true, append(c.used, module)
		c.attach(module)
	}
	within := pc.Lookup() - m.Start + m.Offset
	if im := module.Image(); im != nil {
		linked, ok := im.AddrOf(image.Offset(within))
		if !ok {
			return Place{}
		}
		within = uint64(linked)
	} else if module.Open == nil {
		within = pc.Lookup()
	}
	pc.Addr += within - pc.Lookup()
	return Place{Module: module, PC: pc}
}

// Resume implements unwind.Resumer.
func (c *Code) Resume(t *unwind.Transition) unwind.Stop {
	if t.Rule.Switches && c.Runtimes == nil {
		return unwind.StackSwitch
	} else if t.Rule.Switches {
		return c.Runtimes.Resume(t)
	}
	if place := c.Locate(t.Frame.PC); place.Module != nil && place.Module.Image() != nil {
		if t.Rule = place.Module.Image().RuleFromSP(place.PC); t.Rule != nil {
			return unwind.Unstopped
		}
	}
	return unwind.LostRegister
}

// Place returns what a Site stands for.
func (c *Code) Place(id unwind.Site) Place { return c.sites[id].Place }

// Epoch implements unwind.Code.
func (c *Code) Epoch() unwind.Epoch { return c.space.Epoch() }

// Lookup implements unwind.Code.
func (c *Code) Lookup(pc unwind.PC) (unwind.Site, *unwind.Rule) {
	place := c.Locate(pc)
	if c.mayBeManaged(place) {
		return 0, vm.Varies
	}
	return c.plainSite(place, pc)
}

// plainSite is Lookup without the help of any runtime.
func (c *Code) plainSite(place Place, pc unwind.PC) (unwind.Site, *unwind.Rule) {
	if place.Module == nil {
		return 0, nil
	}
	id, seen := c.siteIDs[place]
	if !seen {
		id = unwind.Site(len(c.sites))
		c.siteIDs[place], c.sites = id, append(c.sites, site{Place: place, rule: c.rule(place, pc)})
	}
	return id, c.sites[id].rule
}

func (c *Code) rule(place Place, pc unwind.PC) *unwind.Rule {
	if im := place.Module.Image(); im != nil {
		return im.Rule(place.PC)
	}
	// A core has only the first page of a file, and so no function whole.
	if place.Module.Open != nil {
		return &unwind.Rule{End: unwind.NoBinary}
	}
	if rule, ok := c.bare.SignalRule(pc); ok {
		return &rule
	}
	if pc.Returning && !c.bare.FollowsCall(pc) {
		return &unwind.Rule{End: unwind.NoCall}
	}
	return new(c.bare.Rule(pc))
}

// FollowsCall implements unwind.Code.
func (c *Code) FollowsCall(pc unwind.PC) bool {
	place := c.Locate(pc)
	if place.Module == nil {
		return false
	}
	if im := place.Module.Image(); im != nil {
		return im.FollowsCall(place.PC)
	}
	_, isSignal := c.bare.SignalRule(pc)
	return isSignal || c.bare.FollowsCall(pc)
}

// Find returns the run-time address of the function with a linker's name.
func (c *Code) Find(name string) (uint64, bool) {
	for m := range c.space.All() {
		if im := m.Code.Image(); im != nil {
			addr, found := im.Lookup(name)
			for _, s := range im.Layout().Segments {
				if offset := uint64(s.Offset) + uint64(addr-s.Start); found && s.Start <= addr && addr < s.End && offset-m.Offset < m.End-m.Start {
					return m.Start + offset - m.Offset, true
				}
			}
		}
	}
	return 0, false
}

// Problems returns what was wrong with the modules that were needed.
func (c *Code) Problems() (problems []error) {
	for _, m := range c.used {
		if im := m.Image(); im != nil {
			problems = append(problems, im.Problems()...)
		} else if m.err != nil {
			problems = append(problems, m.err)
		}
	}
	return append(problems, c.problems...)
}

// Holds reports whether anything is mapped at addr.
func (c *Code) Holds(addr uint64) bool { return c.space.Find(addr) != nil }

// Warm loads the unwind tables of every module, so that a walk does not have to
// while the process waits.
func (c *Code) Warm() {
	for m := range c.space.All() {
		if im := m.Code.Image(); im != nil {
			im.TableRule(unwind.PC{})
		}
	}
}

// OtherArch returns the path of a binary that is not for the Code's
// architecture, or "".
func (c *Code) OtherArch() string {
	for m := range c.space.All() {
		if im := m.Code.Image(); im != nil && im.Arch() != c.arch {
			return im.Path()
		}
	}
	return ""
}

// IndirectCallBefore returns the address of the call through a pointer that
// would return to pc.
func (c *Code) IndirectCallBefore(pc unwind.PC) (uint64, bool) {
	const longest = 16
	place, text := c.Locate(pc), isa.Bytes{Addr: pc.Addr - longest}
	if place.Module == nil {
		return 0, false
	}
	if text.Data = c.text.At(text.Addr); place.Module.Image() != nil {
		end := image.Addr(place.PC.Addr)
		text.Data, _ = place.Module.Image().Bytes(end-longest, end)
	}
	set := flow.SetFor(c.arch, 0)
	site, ok := set.CallBefore(text, pc.Value())
	return site.Start, ok && set.Decode(text, site.Start).To == 0
}
