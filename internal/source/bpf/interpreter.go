//go:build linux

package bpf

import (
	"unsafe"

	"github.com/cilium/ebpf/asm"

	"github.com/unspool/unspool/internal/capture"
)

// runStep writes the body of the program's loop, which runs one step of the
// recipe or copies one page. It returns 1 to end the loop.
func (p *program) runStep() {
	s := &template
	p.function("run_step", asm.LoadMem(shared, asm.R2, 0, asm.DWord))
	p.do(get(value, &s.copyLeft), asm.JNE.Imm(value, 0, "copy_page"))
	p.do(asm.LoadMem(steps, asm.R2, slotRecipe-slotState, asm.DWord))
	p.update(&s.run, asm.Add, 1)
	p.do(asm.JGT.Imm(asm.R1, capture.MaxRun, "stop"))
	p.do(get(asm.R2, &s.next), asm.JGE.Imm(asm.R2, capture.MaxSteps, "stop"))
	p.update(&s.next, asm.Add, 1)
	p.do(asm.Mul.Imm(asm.R2, int32(unsafe.Sizeof(step{}))), asm.Add.Reg(steps, asm.R2))

	// From here on, value is B, R3 is N and R4 is A.
	variable := func(to asm.Register, field uintptr) {
		p.do(asm.LoadMem(to, steps, int16(field), asm.Byte), asm.And.Imm(to, capture.Vars-1), asm.LSh.Imm(to, 3))
		p.do(asm.Add.Reg(to, shared), asm.Add.Imm(to, int32(at(&s.vars[0]))))
	}
	variable(target, unsafe.Offsetof(step{}.a))
	variable(value, unsafe.Offsetof(step{}.b))
	p.do(asm.LoadMem(value, value, 0, asm.DWord), asm.LoadMem(asm.R4, target, 0, asm.DWord))
	p.do(asm.LoadMem(asm.R3, steps, int16(unsafe.Offsetof(step{}.n)), asm.DWord), asm.LoadMem(asm.R0, steps, 0, asm.Byte))
	for op, label := range []string{
		capture.Add: "add", capture.And: "and", capture.Load: "load", capture.Register: "register", capture.RegionEnd: "region_end",
		capture.IfBelow: "if_below", capture.IfEqual: "if_equal", capture.Copy: "copy",
	} {
		if label != "" {
			p.do(asm.JEq.Imm(asm.R0, int32(op), label))
		}
	}
	p.exit("stop", 1)

	p.mark("add")
	variable(asm.R1, unsafe.Offsetof(step{}.c))
	p.do(asm.LoadMem(asm.R1, asm.R1, 0, asm.DWord), asm.Add.Reg(value, asm.R1), asm.Add.Reg(value, asm.R3), asm.Ja.Label("assign"))

	p.mark("and")
	p.do(asm.And.Reg(value, asm.R3), asm.Ja.Label("assign"))

	p.mark("load") // a read that fails leaves zeros
	p.do(asm.Add.Reg(asm.R3, value), asm.Mov.Imm(value, 0), asm.JLT.Imm(asm.R3, capture.PageSize, "assign"))
	p.do(asm.Mov.Reg(asm.R1, target), asm.Mov.Imm(asm.R2, 8), asm.FnProbeReadUser.Call(), asm.Ja.Label("go_on"))

	p.mark("register")
	p.do(asm.And.Imm(asm.R3, maxRegisters-1), asm.LSh.Imm(asm.R3, 3), asm.Add.Reg(asm.R3, shared))
	p.do(asm.LoadMem(value, asm.R3, at(&s.registers[0]), asm.DWord), asm.Ja.Label("assign"))

	p.mark("region_end")
	p.do(asm.Mov.Imm(asm.R5, 0), asm.StoreMem(asm.RFP, -8, asm.R5, asm.DWord), asm.FnGetCurrentTaskBtf.Call())
	p.do(asm.Mov.Reg(asm.R1, asm.R0), asm.Mov.Reg(asm.R2, value), callback(asm.R3, "note_region"))
	p.address(asm.R4, asm.RFP, -8)
	p.do(asm.Mov.Imm(asm.R5, 0), asm.FnFindVma.Call(), asm.LoadMem(value, asm.RFP, -8, asm.DWord))

	p.mark("assign")
	p.do(asm.StoreMem(target, 0, value, asm.DWord))
	p.exit("go_on", 0)

	p.mark("if_below")
	p.do(asm.JGE.Reg(asm.R4, value, "go_on"), asm.Ja.Label("jump"))
	p.mark("if_equal")
	p.do(asm.JNE.Reg(asm.R4, value, "go_on"))
	p.mark("jump")
	p.do(put(&s.next, asm.R3), asm.Ja.Label("go_on"))

	p.startCopy()
	p.copyPage()
}

// startCopy reserves room for a window, unless the sample is thinned out.
func (p *program) startCopy() {
	const stands = asm.R8
	s := &template
	p.mark("copy")
	p.do(asm.Add.Reg(value, asm.R3), asm.JLE.Reg(value, asm.R4, "go_on"), asm.Sub.Reg(value, asm.R4), put(&s.copyFrom, asm.R4))
	p.do(asm.JLE.Imm(value, p.ringSize-headroom, "fits"), asm.Mov.Imm(value, capture.UsualReach))
	p.update(&s.header.flags, asm.Or, isTooDeep)
	p.mark("fits")
	p.do(asm.JLE.Imm(value, thinningUnit, "reserve"))
	p.do(asm.Mov.Reg(stands, value), asm.Div.Imm(stands, thinningUnit), asm.Add.Imm(stands, 1))
	p.do(get(asm.R1, &s.header.stands), asm.Mul.Reg(asm.R1, stands), put(&s.header.stands, asm.R1))
	p.do(asm.FnGetPrandomU32.Call(), asm.Mod.Reg(asm.R0, stands), asm.JEq.Imm(asm.R0, 0, "reserve"))
	p.set(&s.outcome, thinnedOut)
	p.do(asm.Ja.Label("stop"))

	// R2 is the position of the window's header, R3 of its bytes, and R4 of their end.
	p.mark("reserve")
	p.do(get(asm.R2, &s.position))
	p.address(asm.R3, asm.R2, int16(unsafe.Sizeof(windowHeader{})))
	p.do(asm.Mov.Reg(asm.R1, asm.R3), asm.And.Imm(asm.R1, p.ringSize-1), asm.Add.Reg(asm.R1, value), asm.JLE.Imm(asm.R1, p.ringSize, "placed"))
	p.toRingStart(asm.R3)
	p.mark("placed")
	p.do(asm.Mov.Reg(asm.R4, asm.R3), asm.Add.Reg(asm.R4, value), asm.Add.Imm(asm.R4, 7), asm.And.Imm(asm.R4, -8))
	p.do(get(asm.R0, &s.floor), asm.Mov.Reg(asm.R1, asm.R4), asm.Sub.Reg(asm.R1, asm.R0), asm.JLE.Imm(asm.R1, p.ringSize, "reserved"))
	p.set(&s.outcome, ringFull)
	p.do(asm.Ja.Label("stop"))

	p.mark("reserved")
	p.do(put(&s.copyTo, asm.R3), put(&s.position, asm.R4), put(&s.copyLeft, value), get(asm.R1, &s.copyFrom))
	p.ringAddress(asm.R2)
	p.do(asm.StoreMem(asm.R2, ringOffset, asm.R1, asm.DWord), asm.StoreMem(asm.R2, ringOffset+8, value, asm.DWord))
}

// copyPage copies up to the end of a page. It finds the bytes that remain in
// value. A page that is not in memory cannot be fetched here, and becomes zeros.
func (p *program) copyPage() {
	s := &template
	p.mark("copy_page")
	p.do(get(asm.R3, &s.copyFrom), asm.Mov.Reg(asm.R1, asm.R3), asm.And.Imm(asm.R1, capture.PageSize-1))
	p.do(asm.Mov.Imm(asm.R2, capture.PageSize), asm.Sub.Reg(asm.R2, asm.R1), asm.JLE.Reg(asm.R2, value, "sized"), asm.Mov.Reg(asm.R2, value))
	p.mark("sized")
	p.do(asm.JGT.Imm(asm.R2, capture.PageSize, "stop")) // which only the verifier doubts
	p.do(asm.Sub.Reg(value, asm.R2), put(&s.copyLeft, value))
	p.do(asm.Mov.Reg(asm.R4, asm.R3), asm.Add.Reg(asm.R4, asm.R2), put(&s.copyFrom, asm.R4))
	p.do(get(asm.R1, &s.copyTo), asm.Mov.Reg(asm.R4, asm.R1), asm.Add.Reg(asm.R4, asm.R2), put(&s.copyTo, asm.R4))
	p.ringAddress(asm.R1)
	p.do(asm.Add.Imm(asm.R1, ringOffset), asm.FnProbeReadUser.Call(), asm.JEq.Imm(asm.R0, 0, "go_on"))
	p.update(&s.header.flags, asm.Or, hasGaps)
	p.exit("", 0)
}
