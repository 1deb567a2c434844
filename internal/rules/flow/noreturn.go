package flow

import (
	"strings"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/unwind"
)

// continuesAfter reports whether control can come back to next from a call.
func (z *Analyzer) continuesAfter(call *isa.Insn, next uint64) bool {
	const depth = 8
	return z.continuesWithin(call, next, depth)
}

func (z *Analyzer) continuesWithin(call *isa.Insn, next uint64, depth int) bool {
	addr := next &^ z.arch.ThumbBit
	f, _ := z.binary.Function(addr - 1)
	if f.End == addr {
		return false
	}
	// A function with no symbol ends where one that has a symbol starts.
	if after, _ := z.binary.Function(addr); f.End == 0 && after.Called && after.Start == addr {
		return false
	}
	return z.mayReturn(z.binary.Callee(call), depth)
}

func (z *Analyzer) seemsData(addr uint64) bool {
	return z.set.IsData != nil && z.set.IsData(z.binary, addr)
}

// ForgetUnsaved makes a table's rule admit to the registers that a function has
// changed without saving them, as one may that never returns.
func (z *Analyzer) ForgetUnsaved(pc unwind.PC, rule *unwind.Rule) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.searchExit(pc, maxSteps).found {
		return
	}
	if entry := z.searchEntry(pc, new(exitSearch)); entry.reached && entry.rule.CFA.Kind == unwind.IsReg && !entry.found {
		*rule = unwind.Rule{End: unwind.LostRegister} // clang does not even keep the return address
	} else if entry.found {
		for reg := range z.arch.CalleeSaved.All() {
			if rule.Reg(reg).Kind == unwind.Same && entry.rule.Reg(reg).Kind == unwind.Undefined {
				rule.SetReg(reg, unwind.Loc{Kind: unwind.Undefined})
			}
		}
	}
}

// mayReturn is false only if every path through the callee is seen to end.
func (z *Analyzer) mayReturn(callee Callee, depth int) bool {
	if callee.Name != "" || callee.Addr == 0 || depth == 0 {
		return !neverReturns(callee.Name)
	}
	returns, known := z.returns[callee.Addr]
	if !known {
		z.returns[callee.Addr] = true // for the callee's own recursion
		returns = z.reachesReturn(callee.Addr, depth-1)
		z.returns[callee.Addr] = returns
	}
	return returns
}

func (z *Analyzer) reachesReturn(start uint64, depth int) bool {
	const longest = 5000 // for a function that never returns
	seen := map[uint64]bool{}
	work := []uint64{start}
	var calls []uint64 // looked into last, as that costs most
	for len(work)+len(calls) > 0 && len(seen) < longest {
		if len(work) == 0 {
			in := z.decode(calls[0])
			if next := calls[0] + uint64(in.Size); z.continuesWithin(in, next, depth) {
				work = append(work, next)
			}
			calls = calls[1:]
			continue
		}
		addr := work[len(work)-1]
		if work = work[:len(work)-1]; seen[addr] {
			continue
		}
		seen[addr] = true
		in := z.decode(addr)
		if in.Conditional || in.Flow == isa.Next || in.Flow == isa.Syscall {
			work = append(work, addr+uint64(in.Size))
		}
		switch in.Flow {
		case isa.Call:
			calls = append(calls, addr)
		case isa.Jump, isa.TailCall:
			if callee := z.binary.Callee(in); in.Flow == isa.Jump && !callee.IsStub {
				work = append(work, in.To)
			} else if z.mayReturn(callee, depth) {
				return true
			}
		case isa.Return, isa.Indirect, isa.Invalid:
			return true
		case isa.Next, isa.Syscall, isa.Trap:
		}
	}
	return len(seen) >= longest
}

// neverReturns knows the functions of the C and C++ libraries by name, since
// their code is in another binary.
func neverReturns(name string) bool {
	switch name {
	case "abort", "exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "thrd_exit", "err", "errx", "verr", "verrx",
		"longjmp", "_longjmp", "siglongjmp", "__longjmp_chk", "__libc_start_main", "__pthread_unwind_next",
		"__assert", "__assert_fail", "__assert_perror_fail", "__stack_chk_fail", "__chk_fail", "__fortify_fail", "__libc_fatal",
		"__cxa_throw", "__cxa_rethrow", "__cxa_bad_cast", "__cxa_bad_typeid", "__cxa_pure_virtual", "__cxa_end_cleanup",
		"__cxa_throw_bad_array_new_length", "__cxa_call_unexpected", "_Unwind_Resume", "_ZSt9terminatev":
		return true
	}
	return strings.HasPrefix(name, "_ZSt") && strings.Contains(name, "__throw_")
}
