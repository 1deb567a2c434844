package cfi

import (
	"math"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/unwind"
)

// Call frame instructions (DWARF 5, 7.24). The first three keep an operand in
// their low six bits.
const (
	opAdvanceLoc = 0x40
	opOffset     = 0x80
	opRestore    = 0xc0

	opNop              = 0x00
	opSetLoc           = 0x01
	opAdvanceLoc1      = 0x02
	opAdvanceLoc2      = 0x03
	opAdvanceLoc4      = 0x04
	opOffsetExtended   = 0x05
	opRestoreExtended  = 0x06
	opUndefined        = 0x07
	opSameValue        = 0x08
	opRegister         = 0x09
	opRememberState    = 0x0a
	opRestoreState     = 0x0b
	opDefCFA           = 0x0c
	opDefCFARegister   = 0x0d
	opDefCFAOffset     = 0x0e
	opDefCFAExpression = 0x0f
	opExpression       = 0x10
	opOffsetExtendedSF = 0x11
	opDefCFASF         = 0x12
	opDefCFAOffsetSF   = 0x13
	opValOffset        = 0x14
	opValOffsetSF      = 0x15
	opValExpression    = 0x16
	opMonoEpilogue     = 0x1c // Mono's own: go on at the method's epilogue
	opNegateRAState    = 0x2d // arm64; the architecture's CodeMask covers it
	opArgsSize         = 0x2e
	opNegativeOffset   = 0x2f
)

// A column is where one value is. For an expression, offset and length place
// it in the section.
type column struct {
	kind   unwind.LocKind
	base   arch.Reg
	length uint16
	offset int32
}

// A row is the state of a frame description's program at one address.
type row struct {
	cfa     column
	columns [arch.MaxRegs]column
	// cfaOffset outlasts a CFA expression, as assembly can return from one with
	// only DW_CFA_def_cfa_register.
	cfaOffset int32
	// deepest is how far below the CFA sp has been, on the way to this row.
	deepest int32
}

// maxRemembered bounds the nesting of DW_CFA_remember_state.
const maxRemembered = 64

// A machine runs call frame instructions.
type machine struct {
	arch    *arch.Arch
	cie     *cie
	section []byte
	row     row
	addr    uint64
	damaged bool
	// epilogue is where opMonoEpilogue leads, or zero if that is not allowed.
	epilogue uint64
	// prologueOnly ends the program where it first remembers its state.
	prologueOnly bool
}

// run executes a program until its row covers target.
func (m *machine) run(r pointerReader, target uint64) bool {
	remembered := make([]row, 0, 2)
	for r.Len() > 0 && m.addr <= target && !m.damaged {
		op := r.U8()
		operand := uint64(op & 0x3f)
		if op >= opAdvanceLoc {
			op &^= 0x3f
		}
		switch op {
		case opAdvanceLoc:
			m.advance(operand)
		case opAdvanceLoc1, opAdvanceLoc2, opAdvanceLoc4:
			m.advance(r.Uint(1 << (op - opAdvanceLoc1)))
		case opSetLoc:
			m.advance(0)
			m.addr = r.pointer(m.cie.encoding)
		case opOffset:
			m.set(operand, m.factored(unwind.AtCFA, int64(r.ULEB())))
		case opRestore:
			m.restore(operand)
		case opMonoEpilogue:
			m.advance(0)
			m.addr, m.damaged = m.epilogue, m.epilogue == 0
		case opRememberState:
			if m.prologueOnly {
				return !r.Failed()
			}
			remembered = append(remembered, m.row)
			m.damaged = len(remembered) > maxRemembered
		case opRestoreState:
			if m.damaged = len(remembered) == 0; !m.damaged {
				m.row, remembered = remembered[len(remembered)-1], remembered[:len(remembered)-1]
			}
		case opDefCFA, opDefCFASF, opDefCFARegister, opDefCFAOffset, opDefCFAOffsetSF, opDefCFAExpression:
			m.defineCFA(op, &r)
		case opArgsSize:
			r.ULEB()
		case opNop, opNegateRAState:
		default:
			m.defineColumn(op, r.ULEB(), &r)
		}
	}
	return !m.damaged && !r.Failed()
}

func (m *machine) advance(delta uint64) {
	m.addr += delta * m.cie.codeAlign
	if cfa := m.row.cfa; cfa.kind == unwind.IsReg && cfa.base == m.arch.SP {
		m.row.deepest = max(m.row.deepest, cfa.offset)
	} else {
		m.row.deepest = math.MaxInt32
	}
}

func (m *machine) defineCFA(op byte, r *pointerReader) {
	cfa := &m.row.cfa
	switch op {
	case opDefCFAExpression:
		*cfa = m.expression(unwind.IsExpr, r)
		return
	case opDefCFA, opDefCFASF, opDefCFARegister:
		*cfa = inRegister(r.ULEB())
	}
	switch op {
	case opDefCFA, opDefCFAOffset:
		m.row.cfaOffset = m.narrow(int64(r.ULEB()))
	case opDefCFASF, opDefCFAOffsetSF:
		m.row.cfaOffset = m.narrow(r.SLEB() * m.cie.dataAlign)
	}
	if cfa.kind == unwind.IsReg {
		cfa.offset = m.row.cfaOffset
	}
}

func (m *machine) defineColumn(op byte, reg uint64, r *pointerReader) {
	switch op {
	case opOffsetExtended:
		m.set(reg, m.factored(unwind.AtCFA, int64(r.ULEB())))
	case opOffsetExtendedSF:
		m.set(reg, m.factored(unwind.AtCFA, r.SLEB()))
	case opNegativeOffset:
		m.set(reg, m.factored(unwind.AtCFA, -int64(r.ULEB())))
	case opValOffset:
		m.set(reg, m.factored(unwind.IsCFA, int64(r.ULEB())))
	case opValOffsetSF:
		m.set(reg, m.factored(unwind.IsCFA, r.SLEB()))
	case opRestoreExtended:
		m.restore(reg)
	case opUndefined:
		m.set(reg, column{kind: unwind.Undefined})
	case opSameValue:
		m.set(reg, column{})
	case opRegister:
		m.set(reg, inRegister(r.ULEB()))
	case opExpression:
		m.set(reg, m.expression(unwind.AtExpr, r))
	case opValExpression:
		m.set(reg, m.expression(unwind.IsExpr, r))
	default:
		m.damaged = true
	}
}

// set ignores vector registers, which no walk needs.
func (m *machine) set(reg uint64, c column) {
	if reg < arch.MaxRegs {
		m.row.columns[reg] = c
	}
}

func (m *machine) restore(reg uint64) {
	if reg < arch.MaxRegs {
		m.row.columns[reg] = m.cie.initial.columns[reg]
	}
}

// inRegister keeps a register that is not tracked as one that is never known.
// Undefined would not do: in the return column, that marks the root.
func inRegister(reg uint64) column {
	return column{kind: unwind.IsReg, base: arch.Reg(min(reg, arch.MaxRegs))}
}

func (m *machine) factored(kind unwind.LocKind, offset int64) column {
	return column{kind: kind, offset: m.narrow(offset * m.cie.dataAlign)}
}

func (m *machine) expression(kind unwind.LocKind, r *pointerReader) column {
	length := r.ULEB()
	c := column{kind: kind, length: uint16(min(length, math.MaxUint16)), offset: m.narrow(int64(r.Pos))}
	r.Skip(length)
	return c
}

func (m *machine) narrow(value int64) int32 {
	m.damaged = m.damaged || int64(int32(value)) != value
	return int32(value)
}
