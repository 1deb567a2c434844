//go:build linux

package bpf

import (
	"unsafe"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/capture"
)

// A program is the eBPF code, as it is being written.
type program struct {
	asm.Instructions
	arch      *arch.Arch
	kernel    kernel
	namespace namespace
	ringSize  int32
	// The maps.
	states, recipes, doorbell int

	label string
}

// Registers that last across calls of helpers.
const (
	value  = asm.R6
	shared = asm.R7 // the state
	task   = asm.R8 // in the main function
	steps  = asm.R8 // in the loop
	target = asm.R9 // in the loop: the address of a step's variable A
)

// Slots in the main function's frame. The loop is given a pointer to the last two.
const (
	slotKey    = -8
	slotIDs    = -16
	slotRecipe = -24
	slotState  = -32
)

func (p *program) do(instructions ...asm.Instruction) {
	if p.label != "" {
		instructions[0], p.label = instructions[0].WithSymbol(p.label), ""
	}
	p.Instructions = append(p.Instructions, instructions...)
}

func (p *program) mark(label string) { p.label = label }

// function starts one. The kernel wants a type for each that is a callback.
func (p *program) function(name string, first asm.Instruction) {
	proto := &btf.FuncProto{Return: &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}}
	p.mark(name)
	p.do(btf.WithFuncMetadata(first, &btf.Func{Name: name, Type: proto, Linkage: btf.StaticFunc}))
}

func (p *program) exit(label string, result int32) {
	p.mark(label)
	p.do(asm.Mov.Imm(asm.R0, result), asm.Return())
}

func get(to asm.Register, field *uint64) asm.Instruction {
	return asm.LoadMem(to, shared, at(field), asm.DWord)
}

func put(field *uint64, from asm.Register) asm.Instruction {
	return asm.StoreMem(shared, at(field), from, asm.DWord)
}

func (p *program) set(field *uint64, n int32) { p.do(asm.Mov.Imm(asm.R1, n), put(field, asm.R1)) }

func (p *program) update(field *uint64, op asm.ALUOp, n int32) {
	p.do(get(asm.R1, field), op.Imm(asm.R1, n), put(field, asm.R1))
}

func (p *program) address(to, base asm.Register, offset int16) {
	p.do(asm.Mov.Reg(to, base), asm.Add.Imm(to, int32(offset)))
}

func callback(to asm.Register, name string) asm.Instruction {
	return asm.Instruction{OpCode: asm.LoadImmOp(asm.DWord), Dst: to, Src: asm.PseudoFunc, Constant: -1}.WithReference(name)
}

// lookUp leaves in R0 the entry of a map whose key is in slotKey.
func (p *program) lookUp(table int) {
	p.do(asm.LoadMapPtr(asm.R1, table))
	p.address(asm.R2, asm.RFP, slotKey)
	p.do(asm.FnMapLookupElem.Call())
}

// ringAddress turns a position into an address, less ringOffset.
func (p *program) ringAddress(reg asm.Register) {
	p.do(asm.And.Imm(reg, p.ringSize-1), asm.Add.Reg(reg, shared))
}

// toRingStart rounds a position up to the beginning of the ring.
func (p *program) toRingStart(reg asm.Register) {
	p.do(asm.Add.Imm(reg, p.ringSize-1), asm.And.Imm(reg, -p.ringSize))
}

// build writes the program. It returns 1 to have the kernel write the rest of the
// sample to the perf ring, and 0 to drop it.
func (p *program) build() {
	s := &template
	p.function("copy_sample", asm.FnGetSmpProcessorId.Call())
	p.do(asm.StoreMem(asm.RFP, slotKey, asm.R0, asm.Word))
	p.lookUp(p.states)
	p.do(asm.JEq.Imm(asm.R0, 0, "drop"), asm.Mov.Reg(shared, asm.R0), asm.StoreMem(asm.RFP, slotState, shared, asm.DWord))
	p.begin()
	p.do(asm.FnGetCurrentTaskBtf.Call(), asm.Mov.Reg(task, asm.R0))
	p.do(asm.LoadMem(value, task, p.kernel.Memory, asm.DWord), asm.JNE.Imm(value, 0, "has_memory"))
	p.set(&s.header.flags, hasNoMemory)
	p.do(asm.Ja.Label("commit"))

	p.mark("has_memory")
	p.readThread()
	p.findRecipe()
	p.do(asm.StoreMem(asm.RFP, slotRecipe, asm.R0, asm.DWord))
	p.do(asm.Mov.Imm(asm.R1, 2*capture.MaxRun+p.ringSize/capture.PageSize), callback(asm.R2, "run_step"))
	p.address(asm.R3, asm.RFP, slotState)
	p.do(asm.Mov.Imm(asm.R4, 0), asm.FnLoop.Call())
	p.do(get(asm.R1, &s.outcome), asm.JEq.Imm(asm.R1, thinnedOut, "drop"), asm.JEq.Imm(asm.R1, ringFull, "full"))
	p.commit()
	p.exit("keep", 1)
	p.mark("full")
	p.update(&s.lost, asm.Add, 1)
	p.exit("drop", 0)

	p.runStep()
	p.function("note_region", asm.LoadMem(asm.R0, asm.R2, p.kernel.RegionEnd, asm.DWord))
	p.do(asm.StoreMem(asm.R3, 0, asm.R0, asm.DWord))
	p.exit("", 0)
}

// begin starts an empty ring afresh, which keeps a small part of it in the
// processor's cache, and makes room for the deepest stack.
func (p *program) begin() {
	s := &template
	p.do(asm.FnKtimeGetNs.Call(), put(&s.header.began, asm.R0))
	p.do(get(asm.R2, &s.head), get(asm.R3, &s.floor), get(asm.R4, &s.tail))
	p.do(asm.JGE.Reg(asm.R3, asm.R4, "floor_known"), asm.Mov.Reg(asm.R3, asm.R4))
	p.mark("floor_known")
	p.do(asm.JNE.Reg(asm.R2, asm.R3, "in_use"))
	p.toRingStart(asm.R2)
	p.do(asm.Mov.Reg(asm.R3, asm.R2), put(&s.head, asm.R2))
	p.mark("in_use")
	p.do(put(&s.floor, asm.R3), asm.Add.Imm(asm.R2, int32(unsafe.Sizeof(header{}))), put(&s.position, asm.R2))
	p.do(asm.Sub.Reg(asm.R2, asm.R3), asm.JGT.Imm(asm.R2, p.ringSize, "full"))

	p.set(&s.header.stands, 1)
	p.do(asm.Mov.Imm(asm.R1, 0))
	for _, field := range []*uint64{&s.header.flags, &s.outcome, &s.next, &s.run, &s.copyLeft} {
		p.do(put(field, asm.R1))
	}
	for i := range s.vars {
		p.do(put(&s.vars[i], asm.R1))
	}
}

// readThread sets the recipe's variables. It finds the thread's mm_struct in value.
func (p *program) readThread() {
	s, a := &template, p.arch
	pc, sp := registerSlot(a, a.PC), registerSlot(a, a.SP)
	p.do(asm.Mov.Reg(asm.R1, task), asm.FnTaskPtRegs.Call(), asm.Mov.Reg(asm.R3, asm.R0))
	p.address(asm.R1, shared, at(&s.registers[0]))
	p.do(asm.Mov.Imm(asm.R2, 8*int32(max(pc, sp)+1)), asm.FnProbeReadKernel.Call())
	p.do(get(asm.R1, &s.registers[pc]), put(&s.header.pc, asm.R1), put(&s.vars[capture.PC], asm.R1))
	p.do(get(asm.R1, &s.registers[sp]), put(&s.header.sp, asm.R1), put(&s.vars[capture.SP], asm.R1))

	p.do(asm.LoadMem(asm.R1, task, p.kernel.SignalStack, asm.DWord), put(&s.vars[capture.SignalStack], asm.R1))
	p.do(asm.LoadMem(asm.R2, task, p.kernel.SignalStackSize, asm.DWord), asm.Add.Reg(asm.R1, asm.R2), put(&s.vars[capture.SignalStackEnd], asm.R1))
	p.do(asm.LoadMem(asm.R1, task, p.kernel.ThreadPointer, asm.DWord))
	p.do(put(&s.header.threadPointer, asm.R1), put(&s.vars[capture.ThreadPointer], asm.R1), put(&s.vars[capture.StackTop], asm.R1))

	p.do(asm.FnGetCurrentPidTgid.Call(), asm.Mov.Reg32(asm.R1, asm.R0), asm.RSh.Imm(asm.R0, 32), asm.JNE.Reg(asm.R0, asm.R1, "top_known"))
	p.do(asm.LoadMem(asm.R1, value, p.kernel.StackStart, asm.DWord), put(&s.vars[capture.StackTop], asm.R1))
	p.mark("top_known")
}

// findRecipe takes the kernel's own pid in R0, and leaves a recipe there. That of
// pid zero is for all processes that have none.
func (p *program) findRecipe() {
	if p.namespace != (namespace{}) {
		p.do(asm.Mov.Reg(value, asm.R0), asm.Or.Imm(value, foreignKey))
		p.do(asm.LoadImm(asm.R1, int64(p.namespace.device), asm.DWord), asm.LoadImm(asm.R2, int64(p.namespace.inode), asm.DWord))
		p.address(asm.R3, asm.RFP, slotIDs)
		p.do(asm.Mov.Imm(asm.R4, 8), asm.FnGetNsCurrentPidTgid.Call(), asm.LoadMem(asm.R0, asm.RFP, slotIDs+4, asm.Word))
		p.do(asm.JNE.Imm(asm.R0, 0, "key_known"), asm.Mov.Reg(asm.R0, value))
		p.mark("key_known")
	}
	p.do(put(&template.header.key, asm.R0), asm.StoreMem(asm.RFP, slotKey, asm.R0, asm.Word))
	p.lookUp(p.recipes)
	p.do(asm.JNE.Imm(asm.R0, 0, "recipe_found"), asm.StoreImm(asm.RFP, slotKey, 0, asm.Word))
	p.lookUp(p.recipes)
	p.do(asm.JEq.Imm(asm.R0, 0, "drop"))
	p.mark("recipe_found")
}

// commit publishes the sample, and wakes the reader if the ring is filling.
func (p *program) commit() {
	const forceWakeup = 2
	s := &template
	p.mark("commit")
	p.do(asm.FnKtimeGetNs.Call(), put(&s.header.ended, asm.R0), get(asm.R3, &s.position), put(&s.header.end, asm.R3), get(asm.R2, &s.head))
	p.ringAddress(asm.R2)
	for offset := int16(0); offset < int16(unsafe.Sizeof(header{})); offset += 8 {
		p.do(asm.LoadMem(asm.R1, shared, at(&s.header.began)+offset, asm.DWord), asm.StoreMem(asm.R2, ringOffset+offset, asm.R1, asm.DWord))
	}
	p.do(put(&s.head, asm.R3), get(asm.R1, &s.floor), asm.Sub.Reg(asm.R3, asm.R1), asm.JLT.Imm(asm.R3, p.ringSize/4, "keep"))
	p.do(asm.LoadMapPtr(asm.R1, p.doorbell))
	p.address(asm.R2, asm.RFP, slotKey)
	p.do(asm.Mov.Imm(asm.R3, 4), asm.Mov.Imm(asm.R4, forceWakeup), asm.FnRingbufOutput.Call())
}
