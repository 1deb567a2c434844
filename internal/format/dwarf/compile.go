package dwarf

import (
	"fmt"
	"sync"

	"github.com/unspool/unspool/internal/srcmap"
)

// A compiler turns one unit into a source map.
type compiler struct {
	out  srcmap.Builder
	code Code

	own       *lineProgram
	ownFiles  []srcmap.FileID
	files     map[fileKey]srcmap.FileID // of other units
	functions map[entryKey]srcmap.FuncID
	parents   []srcmap.ScopeID
}

type fileKey struct {
	program *lineProgram
	index   uint64
}

type entryKey struct {
	unit   *unit
	offset uint64
}

var compilers = sync.Pool{New: func() any {
	return &compiler{files: map[fileKey]srcmap.FileID{}, functions: map[entryKey]srcmap.FuncID{}}
}}

// Compile returns the source map of a unit. If the unit is the skeleton of a
// split one, split is the file that holds the rest, or nil to do without.
func (d *Data) Compile(index int, code Code, split *Data) (*srcmap.Table, error) {
	u := d.units[index]
	c, _ := compilers.Get().(*compiler)
	defer compilers.Put(c)
	c.out.Reset()
	clear(c.files)
	clear(c.functions)
	c.code, c.own, c.ownFiles = code, u.lineProgram(), c.ownFiles[:0]

	if c.own != nil {
		c.ownFiles = append(c.ownFiles, make([]srcmap.FileID, len(c.own.files))...)
	}
	if u.root.has(atStmtList) && (c.own == nil || !c.addLines(c.own)) {
		return nil, fmt.Errorf("the line table of the unit at %#x is damaged", u.start)
	}
	entries := u
	if split != nil {
		if entries = split.splitUnit(u); entries == nil {
			return nil, ErrWrongSplitFile
		}
	}
	if !c.addScopes(entries) {
		return nil, fmt.Errorf("the unit at %#x is damaged", u.start)
	}
	return c.out.Table()
}

// addScopes goes through every entry of u, and reads those that own code.
func (c *compiler) addScopes(u *unit) bool {
	abbrevs := u.abbrevTable()
	parents := c.parents[:0]
	var current srcmap.ScopeID
	var e entry
	r := u.entries(u.firstEntry)
	for r.Len() > 0 {
		code := r.ULEB()
		if code == 0 {
			if n := len(parents); n > 0 {
				current, parents = parents[n-1], parents[:n-1]
			}
			continue
		}
		a := abbrevs.get(code)
		if a == nil {
			return false
		}
		if a.size != variableSize && (!a.function || !a.hasCode) {
			r.Skip(uint64(a.size))
		} else {
			u.read(&r, a, &e)
		}
		scope := current
		if a.function && a.hasCode {
			scope = c.addScope(u, &e, current, a.inlined)
		} else if a.function && !a.inlined {
			scope = 0
		}
		if a.children {
			current, parents = scope, append(parents, current)
		}
	}
	c.parents = parents
	return !r.Failed()
}

// addScope returns zero for a function that the linker discarded.
func (c *compiler) addScope(u *unit, e *entry, parent srcmap.ScopeID, inlined bool) srcmap.ScopeID {
	var scope srcmap.ScopeID
	if inlined {
		if parent == 0 {
			return 0
		}
		callFile := c.file(u.lineProgram(), e.number(atCallFile))
		scope = c.out.Scope(parent, c.function(u, e), callFile, uint32(e.number(atCallLine)))
	}
	for r := range u.ranges(e) {
		if start, end, ok := c.code.span(r); ok {
			if scope == 0 {
				scope = c.out.Scope(0, c.function(u, e), 0, 0)
			}
			c.out.Range(scope, start, end)
		}
	}
	return scope
}

// function finds the declaration of the function that e is a copy of.
func (c *compiler) function(u *unit, e *entry) srcmap.FuncID {
	if !e.has(atOrigin) || e.has(atName) || e.has(atLinkageName) || e.has(atDeclLine) {
		return c.declare(u, e)
	}
	var key entryKey
	key.unit, key.offset = u.target(e.values[atOrigin])
	id, known := c.functions[key]
	if !known {
		id = c.declare(u, e)
		c.functions[key] = id
	}
	return id
}

// declare gathers a function's name and position, each of which may be on the
// entry, on its abstract origin, or on the declaration that either completes.
func (c *compiler) declare(u *unit, e *entry) srcmap.FuncID {
	const maxHops = 16 // ends a cycle
	var name, linkageName string
	var file srcmap.FileID
	var line uint64
	var origin entry
	for range maxHops {
		if linkageName == "" {
			linkageName = u.attrText(e, atLinkageName)
		}
		if name == "" && linkageName == "" {
			name = u.attrText(e, atName)
		}
		if file == 0 && e.has(atDeclFile) {
			file = c.file(u.lineProgram(), e.number(atDeclFile))
		}
		if line == 0 {
			line = e.number(atDeclLine)
		}
		if !e.has(atOrigin) {
			break
		}
		var offset uint64
		if u, offset = u.target(e.values[atOrigin]); u == nil || !u.entryAt(offset, &origin) {
			break
		}
		e = &origin
	}
	if linkageName != "" {
		name = linkageName
	}
	return c.out.Func(name, file, uint32(line))
}

func (c *compiler) file(p *lineProgram, index uint64) srcmap.FileID {
	if p == nil || index >= uint64(len(p.files)) {
		return 0
	}
	if p == c.own {
		if c.ownFiles[index] == 0 {
			c.ownFiles[index] = c.out.File(p.path(index))
		}
		return c.ownFiles[index]
	}
	key := fileKey{p, index}
	if c.files[key] == 0 {
		c.files[key] = c.out.File(p.path(index))
	}
	return c.files[key]
}
