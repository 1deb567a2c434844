package unwind

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/wire"
)

// The operations that call frame information may use (DWARF 5, 7.7.1).
const (
	opDeref      = 0x06
	opConst1u    = 0x08 // then 1s, 2u, 2s, 4u, 4s, 8u and 8s
	opConst8s    = 0x0f
	opConstu     = 0x10
	opConsts     = 0x11
	opDup        = 0x12
	opDrop       = 0x13
	opOver       = 0x14
	opPick       = 0x15
	opSwap       = 0x16
	opRot        = 0x17
	opAbs        = 0x19
	opAnd        = 0x1a
	opDiv        = 0x1b
	opMinus      = 0x1c
	opMod        = 0x1d
	opMul        = 0x1e
	opNeg        = 0x1f
	opNot        = 0x20
	opOr         = 0x21
	opPlus       = 0x22
	opPlusUconst = 0x23
	opShl        = 0x24
	opShr        = 0x25
	opShra       = 0x26
	opXor        = 0x27
	opBra        = 0x28
	opEq         = 0x29
	opGe         = 0x2a
	opGt         = 0x2b
	opLe         = 0x2c
	opLt         = 0x2d
	opNe         = 0x2e
	opSkip       = 0x2f
	opLit0       = 0x30
	opLit31      = 0x4f
	opBreg0      = 0x70
	opBreg31     = 0x8f
	opBregx      = 0x92
	opDerefSize  = 0x94
	opNop        = 0x96
)

// maxExprSteps ends an expression that loops.
const maxExprSteps = 1000

// An exprMachine is the stack machine of DWARF 5, 2.5. The first fault sticks.
type exprMachine struct {
	walk    *preciseWalk
	program wire.Reader
	stack   [32]uint64
	depth   int
	stop    Stop
}

func (p *preciseWalk) evaluate(loc Loc, pushCFA bool) (uint64, Stop) {
	m := exprMachine{walk: p, program: wire.At(p.rule.exprs[:], uint64(loc.Offset), p.arch.BigEndian)}
	m.program.Limit(uint64(loc.length))
	m.program.Data, m.program.Pos = m.program.Data[m.program.Pos:], 0
	if pushCFA {
		m.push(p.cfa)
	}
	for steps := 0; m.program.Len() > 0 && m.stop == Unstopped; steps++ {
		m.run(m.program.U8())
		if steps == maxExprSteps || m.program.Failed() {
			m.fail(BadRule)
		}
	}
	result := m.pop()
	return result, m.stop
}

func (m *exprMachine) run(op byte) {
	program := &m.program
	switch {
	case opLit0 <= op && op <= opLit31:
		m.push(uint64(op - opLit0))
	case opBreg0 <= op && op <= opBreg31:
		m.push(m.register(uint64(op-opBreg0)) + uint64(program.SLEB()))
	case opConst1u <= op && op <= opConst8s:
		if size := 1 << ((op - opConst1u) / 2); op&1 == 0 {
			m.push(program.Uint(size))
		} else {
			m.push(uint64(program.Int(size)))
		}
	default:
		m.runNamed(op)
	}
}

func (m *exprMachine) runNamed(op byte) {
	program := &m.program
	switch op {
	case opNop:
	case opConstu:
		m.push(program.ULEB())
	case opConsts:
		m.push(uint64(program.SLEB()))
	case opBregx:
		m.push(m.register(program.ULEB()) + uint64(program.SLEB()))
	case opDeref:
		m.deref(m.walk.arch.WordSize)
	case opDerefSize:
		m.deref(int(program.U8()))
	case opDup:
		m.pick(0)
	case opOver:
		m.pick(1)
	case opPick:
		m.pick(int(program.U8()))
	case opDrop:
		m.pop()
	case opSwap:
		top, second := m.pop(), m.pop()
		m.push(top, second)
	case opRot:
		top, second, third := m.pop(), m.pop(), m.pop()
		m.push(top, third, second)
	case opAbs:
		value := m.signed(m.pop())
		m.push(uint64(max(value, -value)))
	case opNeg:
		m.push(-m.pop())
	case opNot:
		m.push(^m.pop())
	case opPlusUconst:
		m.push(m.pop() + program.ULEB())
	case opSkip, opBra:
		if distance := program.Int(2); op == opSkip || m.pop() != 0 {
			target := int64(program.Pos) + distance
			program.Pos = 0
			program.Skip(uint64(target))
		}
	default:
		right, left := m.pop(), m.pop()
		m.push(m.binary(op, left, right))
	}
}

func (m *exprMachine) binary(op byte, left, right uint64) uint64 {
	x, y := m.signed(left), m.signed(right)
	switch op {
	case opAnd:
		return left & right
	case opOr:
		return left | right
	case opXor:
		return left ^ right
	case opPlus:
		return left + right
	case opMinus:
		return left - right
	case opMul:
		return left * right
	case opShl:
		return left << right
	case opShr:
		return left >> right
	case opShra:
		return uint64(x >> right)
	case opDiv:
		if y != 0 {
			return uint64(x / y)
		}
	case opMod:
		if right != 0 {
			return left % right
		}
	case opEq, opGe, opGt, opLe, opLt, opNe:
		if [...]bool{x == y, x >= y, x > y, x <= y, x < y, x != y}[op-opEq] {
			return 1
		}
		return 0
	}
	m.fail(BadRule)
	return 0
}

func (m *exprMachine) register(number uint64) uint64 {
	p := m.walk
	if number == uint64(p.arch.PC) {
		return p.frame.PC.Addr
	}
	if number >= arch.MaxRegs || !p.usable.Has(arch.Reg(number)) {
		m.fail(LostRegister)
		return 0
	}
	return p.frame.Regs.Values[number]
}

func (m *exprMachine) deref(size int) {
	if size < 1 || size > m.walk.arch.WordSize {
		m.fail(BadRule)
		return
	}
	value, stop := m.walk.memory.read(m.pop(), newWordFormat(size, m.walk.arch.BigEndian))
	m.fail(stop)
	m.push(value)
}

func (m *exprMachine) signed(value uint64) int64 {
	return int64(value<<m.walk.word.unused) >> m.walk.word.unused
}

func (m *exprMachine) push(values ...uint64) {
	for _, value := range values {
		if m.depth == len(m.stack) {
			m.fail(BadRule)
			return
		}
		m.stack[m.depth] = value & m.walk.word.mask
		m.depth++
	}
}

func (m *exprMachine) pop() uint64 {
	if m.depth == 0 {
		m.fail(BadRule)
		return 0
	}
	m.depth--
	return m.stack[m.depth]
}

func (m *exprMachine) pick(index int) {
	if index >= m.depth {
		m.fail(BadRule)
		return
	}
	m.push(m.stack[m.depth-1-index])
}

func (m *exprMachine) fail(stop Stop) {
	if m.stop == Unstopped {
		m.stop = stop
	}
}
