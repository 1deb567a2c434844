package dwarf

import (
	"strings"

	"github.com/unspool/unspool/internal/srcmap"
	"github.com/unspool/unspool/internal/wire"
)

// A lineProgram is the header of a unit's line number program (DWARF 5, 6.2).
type lineProgram struct {
	encoding
	unit          *unit
	minLength     uint64
	lineBase      int8
	lineRange     uint8
	opcodeBase    uint8
	operandCounts []byte
	compDir       string
	dirs, files   []pathEntry
	opcodes       wire.Reader
}

// A pathEntry is resolved only if it is used, as most are not.
type pathEntry struct {
	name value
	dir  uint64
}

// lineProgram returns nil if the unit has none, or a damaged one.
func (u *unit) lineProgram() *lineProgram {
	u = u.linked()
	u.linesOnce.Do(func() {
		if u.readRoot() && u.root.has(atStmtList) {
			u.lines = u.parseLineHeader()
		}
	})
	return u.lines
}

func (u *unit) parseLineHeader() *lineProgram {
	r := u.data.reader(u.data.Line, u.root.number(atStmtList))
	length, offsetSize := r.InitialLength()
	r.Limit(length)
	p := &lineProgram{encoding: encoding{r.U16(), u.addrSize, uint8(offsetSize)}, unit: u}
	p.compDir = u.attrText(&u.root, atCompDir)
	if p.version >= 5 {
		r.Skip(2) // the sizes of an address and a segment
	}
	headerLength := r.Uint(offsetSize)
	p.opcodes = r
	p.opcodes.Skip(headerLength)
	p.minLength = uint64(r.U8())
	if p.version >= 4 {
		r.Skip(1) // operations in a VLIW instruction
	}
	r.Skip(1) // default_is_stmt
	p.lineBase, p.lineRange, p.opcodeBase = int8(r.U8()), r.U8(), r.U8()
	p.operandCounts = r.Bytes(uint64(p.opcodeBase) - 1)
	if p.version >= 5 {
		p.dirs = p.describedPaths(&r)
		p.files = p.describedPaths(&r)
	} else {
		p.dirs = plainPaths(&r, false)
		p.files = plainPaths(&r, true)
	}
	if r.Failed() || p.version < 2 || p.version > 5 || p.lineRange == 0 {
		return nil
	}
	return p
}

// plainPaths reads a list of DWARF 2 to 4, which counts from one.
func plainPaths(r *wire.Reader, areFiles bool) []pathEntry {
	paths := []pathEntry{{}}
	for {
		entry := pathEntry{name: value{uint64(r.Pos), formString}}
		if r.CString() == "" {
			return paths
		}
		if areFiles {
			entry.dir, _, _ = r.ULEB(), r.ULEB(), r.ULEB() // then a time and a size
		}
		paths = append(paths, entry)
	}
}

// describedPaths reads a list of DWARF 5, which starts with its own format.
func (p *lineProgram) describedPaths(r *wire.Reader) []pathEntry {
	const contentPath, contentDirectory = 1, 2
	type field struct {
		content uint64
		form    form
	}
	fields := make([]field, r.U8())
	for i := range fields {
		fields[i] = field{r.ULEB(), form(r.ULEB())}
	}
	count := r.ULEB()
	if count > uint64(r.Len()) {
		r.Fail()
		return nil
	}
	paths := make([]pathEntry, count)
	for i := range paths {
		for _, f := range fields {
			switch v := p.value(r, f.form); f.content {
			case contentPath:
				paths[i].name = v
			case contentDirectory:
				paths[i].dir = v.number
			}
		}
	}
	return paths
}

// path returns the name of a file, as absolute as the unit allows. It keeps
// "..", which could cross a symbolic link.
func (p *lineProgram) path(index uint64) string {
	u, file := p.unit, p.files[index]
	path := u.text(file.name, u.data.Line)
	if path == "" {
		return ""
	}
	if file.dir < uint64(len(p.dirs)) {
		path = under(u.text(p.dirs[file.dir].name, u.data.Line), path)
	}
	if p.version >= 5 && file.dir == 0 { // which is the compilation directory
		return path
	}
	return under(p.compDir, path)
}

func under(dir, path string) string {
	if dir == "" || strings.HasPrefix(path, "/") {
		return path
	}
	return strings.TrimSuffix(dir, "/") + "/" + path
}

// Line number opcodes (DWARF 5, 7.22).
const (
	lineExtended       = 0
	lineCopy           = 1
	lineAdvancePC      = 2
	lineAdvanceLine    = 3
	lineSetFile        = 4
	lineSetColumn      = 5
	lineNegateStmt     = 6
	lineConstAddPC     = 8
	lineFixedAdvancePC = 9

	lineEndSequence = 1
	lineSetAddress  = 2
)

// addLines runs a line number program, and reports whether it was whole.
func (c *compiler) addLines(p *lineProgram) bool {
	// What each special opcode adds to the address and the line.
	var special [256]struct{ addr, line uint32 }
	for op := int(p.opcodeBase); op < len(special); op++ {
		adjusted := op - int(p.opcodeBase)
		special[op].addr = uint32(adjusted/int(p.lineRange)) * uint32(p.minLength)
		special[op].line = uint32(int(p.lineBase) + adjusted%int(p.lineRange))
	}

	var addr srcmap.Offset
	file, line := c.file(p, 1), uint32(1)
	live := false // whether the linker kept the sequence's code
	r := p.opcodes
	for r.Len() > 0 {
		op := r.U8()
		if op >= p.opcodeBase {
			addr += special[op].addr
			line += special[op].line
			op = lineCopy
		}
		switch op {
		case lineCopy:
			if live {
				c.out.Row(addr, file, line)
			}
		case lineAdvancePC:
			addr += uint32(r.ULEB() * p.minLength)
		case lineAdvanceLine:
			line += uint32(r.SLEB())
		case lineSetFile:
			file = c.file(p, r.ULEB())
		case lineSetColumn:
			r.ULEB()
		case lineNegateStmt:
		case lineConstAddPC:
			addr += special[255].addr
		case lineFixedAdvancePC:
			addr += uint32(r.U16())
		case lineExtended:
			operands := wire.At(r.Bytes(r.ULEB()), 0, r.BigEndian)
			switch operands.U8() {
			case lineEndSequence:
				c.out.EndSequence(addr)
				file, line, live = c.file(p, 1), 1, false
			case lineSetAddress:
				// The end of a sequence can be just past the end of the code.
				address := operands.Uint(operands.Len())
				if offset, ok := c.code.Offset(address); ok {
					addr, live = offset, true
				} else if offset, ok := c.code.Offset(address - 1); ok && live {
					addr = offset + 1
				}
			}
		default:
			for range p.operandCounts[op-1] {
				r.ULEB()
			}
		}
	}
	return !r.Failed()
}
