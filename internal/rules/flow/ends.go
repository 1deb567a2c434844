package flow

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/unwind"
)

// syscallAhead runs straight on from addr, through at most some calls, and
// returns the number of the system call that it comes to.
func (z *Analyzer) syscallAhead(addr uint64, steps, calls int) (number int32, at uint64, callsLeft int, ok bool) {
	m := newMachine()
	for range steps {
		in := z.decode(addr)
		switch {
		case in.Flow == isa.Syscall:
			v := m.regs[z.set.SyscallNumber]
			return v.offset, addr, calls, v.kind == constant
		case in.Flow == isa.Call && in.To == 0 && calls > 0:
			m.call(z.arch)
			calls--
		case in.Flow == isa.Next:
			m.run(z.arch, in.Ops)
		default:
			return 0, 0, 0, false
		}
		addr += uint64(in.Size)
	}
	return 0, 0, 0, false
}

// endsThread recognises the code that clone starts a thread in: it calls a
// pointer, and then exits the thread.
func (z *Analyzer) endsThread(pc unwind.PC) bool {
	const longest = 16
	addr := z.start(pc)
	if pc.Returning {
		site, ok := z.set.CallBefore(z.binary, addr)
		if !ok {
			return false
		}
		addr = site.Start
	}
	number, _, callsLeft, ok := z.syscallAhead(addr, longest, 1)
	return ok && number == z.set.Exit && callsLeft == 0
}

// SignalRule returns the rule at pc if that is in the code which a signal
// handler returns to: two instructions that call sigreturn.
func (z *Analyzer) SignalRule(pc unwind.PC) (unwind.Rule, bool) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.arch.Family == arch.FamilyAMD64 && !pc.Returning && z.decode(pc.Addr-2).Flow == isa.Syscall && z.decode(pc.Addr).Flow != isa.Syscall {
		pc.Addr -= 2 // a sample that was taken inside the call
	}
	backs := []uint64{0}
	if !pc.Returning && z.decode(pc.Value()).Flow == isa.Syscall {
		backs = []uint64{2, 4, 5, 7} // the sizes of the first instruction
	}
	for _, back := range backs {
		number, at, _, ok := z.syscallAhead(pc.Value()-back, 2, 0)
		if frame, isSigreturn := z.set.SignalFrames[number]; ok && isSigreturn && (back == 0 || at == pc.Value()) {
			return z.signalRule(frame), true
		}
	}
	return unwind.Rule{}, false
}

func (z *Analyzer) signalRule(frame isa.SignalFrame) unwind.Rule {
	sp := z.arch.SP
	rule := unwind.Rule{Method: unwind.BySignalFrame, Interrupts: true, PC: unwind.Loc{Kind: unwind.AtReg, Base: sp, Offset: frame.PC}}
	for reg, offset := range frame.Regs {
		if loc := (unwind.Loc{Kind: unwind.AtReg, Base: sp, Offset: offset}); reg == sp {
			rule.CFA = loc
		} else {
			rule.SetReg(reg, loc)
		}
	}
	if frame.Status != 0 {
		// *pc | *status>>5&1, as the Thumb bit is in the status register.
		const opBreg0, opDeref, opLit0, opShr, opAnd, opOr = 0x70, 0x06, 0x30, 0x25, 0x1a, 0x21
		load := func(offset int32) []byte {
			return []byte{opBreg0 + byte(sp), byte(offset) | 0x80, byte(offset >> 7), opDeref}
		}
		rule.PC = rule.Expr(unwind.IsExpr, append(append(load(frame.PC), load(frame.Status)...), opLit0+5, opShr, opLit0+1, opAnd, opOr))
	}
	return rule
}

// Startup returns the end of the code that starts at a program's entry point,
// and that leads straight to the call which does the rest. The dynamic linker's
// goes on after its calls, to jump to the program.
func (z *Analyzer) Startup(entry uint64, isLinker bool) (end uint64) {
	const longest = 64
	z.mu.Lock()
	defer z.mu.Unlock()
	addr := entry
	for range longest {
		in := z.decode(addr)
		addr += uint64(in.Size)
		if !in.Conditional && in.Flow != isa.Next && (in.Flow != isa.Call || !isLinker) {
			break
		}
	}
	return addr &^ z.arch.ThumbBit
}

// StartsFiber recognises the code that makecontext plants as the return address
// of a fiber's function. It passes the next context on to setcontext.
func (z *Analyzer) StartsFiber(addr uint64, nameOf func(Callee) string) bool {
	const longest = 12
	z.mu.Lock()
	defer z.mu.Unlock()
	for range longest {
		in := z.decode(addr)
		if in.Flow == isa.Invalid || in.Flow == isa.Return {
			break
		}
		if name := nameOf(z.binary.Callee(in)); name == "setcontext" || name == "__setcontext" {
			return true
		}
		addr += uint64(in.Size)
	}
	return false
}
