package flow

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
)

// A value is what a register holds, in terms of the registers and memory at the
// instruction where the analysis began.
type value struct {
	kind   valueKind
	base   arch.Reg
	offset int32
}

type valueKind uint8

const (
	unknown  valueKind = iota
	constant           // offset
	initial            // base + offset
	loaded             // *(base + offset)
)

func (v value) plus(n int64) value {
	sum := int64(v.offset) + n
	if n != 0 && (v.kind == loaded || v.kind == unknown || int64(int32(sum)) != sum) {
		return value{}
	}
	v.offset = int32(sum)
	return v
}

// A slot is a word that has been stored.
type slot struct{ addr, content value }

// maxSlots is more than any architecture has registers worth saving.
const maxSlots = 24

// A machine runs instructions on values.
type machine struct {
	regs  [isa.RegCount]value
	slots [maxSlots]slot
	count int
	// savedBySP are the registers whose first values have been stored through sp.
	savedBySP arch.RegSet
	// savedBlindly are those stored somewhere on the stack that is not known.
	savedBlindly arch.RegSet
	// keepsAll is set to remember any value on the stack, and not only saved registers.
	keepsAll bool
}

func newMachine() *machine {
	m := new(machine)
	for reg := range arch.Reg(arch.MaxRegs) {
		m.regs[reg] = value{kind: initial, base: reg}
	}
	m.regs[isa.Zero] = value{kind: constant}
	return m
}

func (m *machine) run(a *arch.Arch, ops []isa.Op) {
	for i := range ops {
		op := &ops[i]
		var result value
		switch x, y := m.regs[op.A], m.regs[op.B]; op.Kind {
		case isa.Clobber:
		case isa.AddImm:
			result = x.plus(op.Imm)
		case isa.AddReg:
			if y.kind == constant && op.Imm < 32 {
				result = x.plus(int64(y.offset) << op.Imm)
			} else if x.kind == constant && op.Imm == 0 {
				result = y.plus(int64(x.offset))
			}
		case isa.SubReg:
			if y.kind == constant && op.Imm < 32 {
				result = x.plus(-int64(y.offset) << op.Imm)
			}
		case isa.Insert:
			if x.kind == constant {
				result = value{kind: constant}.plus(int64(x.offset)&^op.Mask | op.Imm)
			}
		case isa.Load:
			result = m.load(x.plus(op.Imm))
		case isa.Store:
			// MIPS reaches the far end of a large frame through its register at.
			if a.Family == arch.FamilyMIPS64 && op.A == 1 && x.base != a.SP && y == (value{kind: initial, base: op.B}) {
				m.savedBlindly |= 1 << op.B
			}
			m.store(a, x.plus(op.Imm), y, op)
			continue
		}
		if op.Dst == a.SP {
			m.release(m.regs[a.SP], result)
		}
		if op.Dst != isa.Zero {
			m.regs[op.Dst] = result
		}
	}
}

func (m *machine) load(addr value) value {
	if addr.kind != initial {
		return value{}
	}
	for _, s := range m.slots[:m.count] {
		if s.addr == addr {
			return s.content
		}
	}
	return value{loaded, addr.base, addr.offset}
}

// preserved are the registers that a function must be able to give back.
func preserved(a *arch.Arch) arch.RegSet {
	if a.Family == arch.FamilyMIPS64 {
		const t3 = 15 // in which a stub passes the return address to the lazy binder
		return a.CalleeSaved | 1<<a.Link | 1<<t3
	}
	if a.HasLink {
		return a.CalleeSaved | 1<<a.Link
	}
	return a.CalleeSaved
}

// store remembers only what could be a saved register, on what could be a stack.
func (m *machine) store(a *arch.Arch, addr, content value, op *isa.Op) {
	if addr.kind != initial || addr.base != a.SP && op.A != a.SP && !isFramePointer(a, addr.base) {
		return
	}
	m.drop(func(s slot) bool { return s.addr == addr })
	if m.keepsAll && m.count < maxSlots {
		m.slots[m.count] = slot{addr, content}
		m.count++
		return
	}
	// A function that removes its own arguments pops its return address, and
	// pushes it again further up.
	isSave := content.kind == initial && content.offset == 0 && preserved(a).Has(content.base) ||
		content.kind == loaded && (preserved(a).Has(op.B) || op.A == a.SP && !a.HasLink)
	if _, again := m.find(content); isSave && !again && m.count < maxSlots {
		m.slots[m.count] = slot{addr, content}
		m.count++
		if content.kind == initial && addr.base == a.SP {
			m.savedBySP |= 1 << content.base
		}
	}
}

func isFramePointer(a *arch.Arch, reg arch.Reg) bool {
	return reg == a.FP || a.ThumbBit != 0 && reg == arch.ThumbFP
}

// find returns where a value has been stored.
func (m *machine) find(content value) (addr value, ok bool) {
	for _, s := range m.slots[:m.count] {
		if s.content == content {
			return s.addr, true
		}
	}
	return value{}, false
}

func (m *machine) drop(dead func(slot) bool) {
	kept := 0
	for _, s := range m.slots[:m.count] {
		if !dead(s) {
			m.slots[kept] = s
			kept++
		}
	}
	m.count = kept
}

// release forgets the slots that sp rises past. One that was stored below sp in
// the first place stays.
func (m *machine) release(old, sp value) {
	if sp.kind == initial && (old.kind != initial || old.base != sp.base || old.offset < sp.offset) {
		m.drop(func(s slot) bool { return s.addr.base == sp.base && s.addr.offset < sp.offset })
	}
}

// call forgets what a callee may change.
func (m *machine) call(a *arch.Arch) {
	for reg := range arch.Reg(arch.MaxRegs) {
		// Assembly may keep its return address in a register that it knows its
		// callee to spare.
		keepsLink := a.HasLink && reg != a.Link && m.regs[reg] == value{kind: initial, base: a.Link}
		if reg != a.SP && !a.CalleeSaved.Has(reg) && !keepsLink {
			m.regs[reg] = value{}
		}
	}
}

// join keeps what is true of m and of other, and reports whether m changed.
func (m *machine) join(other *machine) (changed bool) {
	for reg := range arch.MaxRegs {
		if m.regs[reg] != other.regs[reg] && m.regs[reg].kind != unknown {
			m.regs[reg], changed = value{}, true
		}
	}
	before := m.count
	m.drop(func(s slot) bool { return other.load(s.addr) != s.content })
	return changed || m.count != before
}
