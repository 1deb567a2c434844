// Package oracle asks other tools (libunwind, perf, llvm-symbolizer) what they
// make of an input, so that tests and benchmarks can compare unspool with them.
package oracle

import (
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/space"
	"github.com/unspool/unspool/unwind"
)

// Code is the unwind.Code of one process whose files are all still there.
type Code struct {
	space *space.Space[*image.Image]
	sites map[unwind.PC]unwind.Site
	rules []*unwind.Rule
	// PCs holds the pc of each Site.
	PCs []unwind.PC
}

// NewCode returns a Code with nothing mapped.
func NewCode() *Code {
	return &Code{space: space.New[*image.Image](), sites: map[unwind.PC]unwind.Site{}}
}

// Map adds a file. One that cannot be opened, such as the vdso, is left out.
func (c *Code) Map(start, end, offset uint64, path string) {
	if im, err := image.Open(path); err == nil {
		c.space.Map(space.Mapping[*image.Image]{Start: start, End: end, Offset: offset, Code: im})
	}
}

// Close closes the files.
func (c *Code) Close() {
	for m := range c.space.All() {
		m.Code.Close()
	}
}

func (c *Code) find(addr uint64) (*image.Image, image.Addr) {
	m := c.space.Find(addr)
	if m == nil {
		return nil, 0
	}
	linked, _ := m.Code.AddrOf(image.Offset(addr - m.Start + m.Offset))
	return m.Code, linked
}

// Epoch implements unwind.Code.
func (c *Code) Epoch() unwind.Epoch { return c.space.Epoch() }

// Lookup implements unwind.Code.
func (c *Code) Lookup(pc unwind.PC) (unwind.Site, *unwind.Rule) {
	site, known := c.sites[pc]
	if !known {
		im, addr := c.find(pc.Addr)
		if im == nil {
			return 0, nil
		}
		site = unwind.Site(len(c.PCs))
		c.sites[pc], c.PCs, c.rules = site, append(c.PCs, pc), append(c.rules, im.Rule(unwind.PC{Addr: uint64(addr), Returning: pc.Returning}))
	}
	return site, c.rules[site]
}

// FollowsCall implements unwind.Code.
func (c *Code) FollowsCall(pc unwind.PC) bool {
	im, linked := c.find(pc.Addr)
	return im != nil && im.FollowsCall(unwind.PC{Addr: uint64(linked), Returning: true})
}
