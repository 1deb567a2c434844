package dart

import (
	"bytes"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// A trampolineFrame is one in the code by which C enters a callback. No table or map
// has the VM's copies of that.
type trampolineFrame struct {
	spot vm.Spot
	rule unwind.Rule
}

var trampolineFunction = vm.Function{Name: "stub FfiCallbackTrampoline"}

// trampoline returns nil for a pc in other code.
func (r *runtime) trampoline(pc unwind.PC) *trampolineFrame {
	t, known := r.trampolines[pc]
	if known || r.set.Arch != arch.AMD64 {
		return t
	}
	const reach, page, mostKnown = 512, 4096, 1 << 18
	code := isa.Bytes{Addr: pc.Addr - reach, Data: make([]byte, 2*reach)}
	n := r.target.Read(code.Addr, code.Data)
	if n == 0 {
		code.Addr = pc.Addr &^ (page - 1)
		n = r.target.Read(code.Addr, code.Data)
	}
	if code.Data = code.Data[:n]; r.isTrampoline(code, pc.Addr) {
		t = &trampolineFrame{rule: flow.New(r.set, flow.Bare{Text: code}).Dart(pc, false)}
		t.spot = vm.Spot{Code: &vm.Code{Module: module, Function: trampolineFunction}, PC: pc, Positions: []vm.Position{{Function: trampolineFunction}}}
	}
	if len(r.trampolines) >= mostKnown {
		clear(r.trampolines)
	}
	r.trampolines[pc] = t
	return t
}

// isTrampoline looks back for one of the hundreds of entries. Each takes its own address
// and jumps to the body, which follows the last of them and ends in a trap.
func (r *runtime) isTrampoline(code isa.Bytes, addr uint64) bool {
	const entry = "\x48\x8d\x05\xf9\xff\xff\xff\xe9" // lea rax, [rip-7]; jmp
	start := bytes.LastIndex(code.Data[:min(addr-code.Addr+uint64(len(entry)), uint64(len(code.Data)))], []byte(entry))
	if start < 0 {
		return false
	}
	at := code.Addr + uint64(start)
	for at < addr {
		in := r.set.Decode(code, at)
		if in.Flow == isa.Trap || in.Flow == isa.Invalid {
			return false
		}
		at += uint64(in.Size)
	}
	return at == addr
}
