package dwarf

import "github.com/unspool/unspool/internal/wire"

// An attribute is one of the few that a source map needs.
type attribute uint8

const (
	atIgnored attribute = iota
	atName
	atLinkageName
	atOrigin // DW_AT_abstract_origin or DW_AT_specification
	atDeclFile
	atDeclLine
	atCallFile
	atCallLine
	atLowPC
	atHighPC
	atRanges
	atStmtList
	atCompDir
	atStrOffsetsBase
	atAddrBase
	atRangesBase
	atSplitName
	atSplitID
	attributeCount
)

// attributeOf maps DW_AT numbers (DWARF 5, 7.5.4), and those of the extensions
// that came before them.
func attributeOf(number uint64) attribute {
	switch number {
	case 0x03:
		return atName
	case 0x10:
		return atStmtList
	case 0x11:
		return atLowPC
	case 0x12:
		return atHighPC
	case 0x1b:
		return atCompDir
	case 0x31, 0x47:
		return atOrigin
	case 0x3a:
		return atDeclFile
	case 0x3b:
		return atDeclLine
	case 0x55:
		return atRanges
	case 0x58:
		return atCallFile
	case 0x59:
		return atCallLine
	case 0x6e, 0x2007:
		return atLinkageName
	case 0x72:
		return atStrOffsetsBase
	case 0x73, 0x2133:
		return atAddrBase
	case 0x74, 0x2132:
		return atRangesBase
	case 0x76, 0x2130:
		return atSplitName
	case 0x2131:
		return atSplitID
	}
	return atIgnored
}

// An entry holds the attributes of one debugging information entry.
type entry struct {
	present uint32
	values  [attributeCount]value
}

func (e *entry) has(attr attribute) bool { return e.present>>attr&1 != 0 }

func (e *entry) number(attr attribute) uint64 {
	if !e.has(attr) {
		return 0
	}
	return e.values[attr].number
}

const (
	tagInlinedSubroutine = 0x1d
	tagSubprogram        = 0x2e
)

// An abbrev is the shape of an entry, as a plan for reading or skipping one.
type abbrev struct {
	// steps has one step for each attribute that is wanted or of variable size.
	steps []step
	// size is that of the whole entry, or variableSize.
	size int32
	// tail is the number of bytes to skip after the last step.
	tail     int32
	children bool
	function bool // a subprogram, or an inlined call of one
	inlined  bool
	hasCode  bool
}

type step struct {
	skip     int32 // bytes before the attribute
	form     form
	size     int8
	attr     attribute
	implicit int64
}

// parseAbbrev reads one abbreviation, after its code. Its steps are appended to
// pool, which spares a table thousands of small allocations.
func (enc encoding) parseAbbrev(r *wire.Reader, pool []step) (abbrev, []step) {
	tag, first := r.ULEB(), len(pool)
	a := abbrev{children: r.U8() != 0, inlined: tag == tagInlinedSubroutine}
	a.function = a.inlined || tag == tagSubprogram
	for {
		attr, f := attributeOf(r.ULEB()), form(r.ULEB())
		if f == 0 {
			break
		}
		s := step{skip: a.tail, form: f, size: int8(enc.size(f)), attr: attr}
		if f == formImplicitConst {
			s.implicit = r.SLEB()
		}
		a.hasCode = a.hasCode || attr == atLowPC || attr == atRanges
		if s.size == variableSize || a.size == variableSize {
			a.size = variableSize
		} else {
			a.size += int32(s.size)
		}
		if s.size == variableSize || attr != atIgnored && (a.function || isUnit(tag)) {
			pool, a.tail = append(pool, s), 0
		} else {
			a.tail += int32(s.size)
		}
	}
	a.steps = pool[first:len(pool):len(pool)]
	return a, pool
}

func isUnit(tag uint64) bool {
	const compileUnit, partialUnit, skeletonUnit = 0x11, 0x3c, 0x4a
	return tag == compileUnit || tag == partialUnit || tag == skeletonUnit
}

// read reads the attributes of an entry of shape a.
func (u *unit) read(r *wire.Reader, a *abbrev, e *entry) {
	e.present = 0
	for i := range a.steps {
		s := &a.steps[i]
		r.Skip(uint64(s.skip))
		v := value{uint64(s.implicit), s.form}
		if s.size > 0 && s.size <= 8 {
			v.number = r.Uint(int(s.size))
		} else if s.size != 0 {
			v = u.value(r, s.form)
		}
		e.values[s.attr] = v
		e.present |= 1 << s.attr
	}
	r.Skip(uint64(a.tail))
}

// An abbrevTable finds abbreviations by code. Compilers number them from one.
type abbrevTable struct {
	inOrder []abbrev
	others  map[uint64]*abbrev
}

type abbrevKey struct {
	offset uint64
	encoding
}

func (t *abbrevTable) get(code uint64) *abbrev {
	if code-1 < uint64(len(t.inOrder)) {
		return &t.inOrder[code-1]
	}
	return t.others[code]
}

func (u *unit) abbrevTable() *abbrevTable {
	u.abbrevsOnce.Do(func() {
		key := abbrevKey{u.abbrevOffset, u.encoding}
		shared, ok := u.data.abbrevs.Load(key)
		if !ok {
			shared, _ = u.data.abbrevs.LoadOrStore(key, u.parseAbbrevTable())
		}
		u.abbrevs, _ = shared.(*abbrevTable)
	})
	return u.abbrevs
}

func (u *unit) parseAbbrevTable() *abbrevTable {
	t := &abbrevTable{others: map[uint64]*abbrev{}}
	var pool []step
	r := u.data.reader(u.data.Abbrev, u.abbrevOffset)
	for code := r.ULEB(); code != 0; code = r.ULEB() {
		if cap(pool)-len(pool) < 16 {
			pool = make([]step, 0, 128)
		}
		var a abbrev
		if a, pool = u.parseAbbrev(&r, pool); code == uint64(len(t.inOrder))+1 {
			t.inOrder = append(t.inOrder, a)
		} else {
			t.others[code] = new(a)
		}
	}
	return t
}

// findAbbrev reads one abbreviation without keeping the rest of its table.
func (u *unit) findAbbrev(wanted uint64) *abbrev {
	var a abbrev
	var pool []step
	r := u.data.reader(u.data.Abbrev, u.abbrevOffset)
	for code := r.ULEB(); code != 0; code = r.ULEB() {
		if a, pool = u.parseAbbrev(&r, pool[:0]); code == wanted {
			return &a
		}
	}
	return nil
}
