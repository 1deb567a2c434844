package flow

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/unwind"
)

func TestDartHasAUsableRuleForAnyBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := rapid.SampledFrom([]*arch.Arch{arch.AMD64, arch.ARM64, arch.ARM}).Draw(t, "arch")
		code := isa.Bytes{Addr: 0x1000, Data: rapid.SliceOfN(rapid.Byte(), 0, 400).Draw(t, "code")}
		pc := unwind.PC{Addr: code.Addr, Returning: rapid.Bool().Draw(t, "returning")}
		rule := New(SetFor(a, 0), Bare{code}).Dart(pc, rapid.Bool().Draw(t, "suspends"))
		if rule.CFA.Kind != unwind.IsReg && rule.CFA.Kind != unwind.IsExpr || rule.CFA.Base >= arch.MaxRegs || rule.PC.Base >= arch.MaxRegs {
			t.Fatalf("the CFA is %v and the pc %v", rule.CFA, rule.PC)
		}
	})
}

func TestDartsAwaitKeepsItsCallerOnARM64(t *testing.T) {
	const leave = "\xef\x03\x1d\xaa\xfd\x79\xc1\xa8" // mov x15, x29; ldp x29, x30, [x15], #16
	code := isa.Bytes{Addr: 0x1000, Data: []byte(leave + leave + "\xc0\x03\x5f\xd6")}
	for suspends, want := range map[bool]unwind.LocKind{true: unwind.IsReg, false: unwind.IsExpr} {
		rule := New(SetFor(arch.ARM64, 0), Bare{code}).Dart(unwind.PC{Addr: code.Addr, Returning: true}, suspends)
		if rule.CFA.Kind != want || rule.PC != (unwind.Loc{Kind: unwind.AtCFA, Offset: -8}) {
			t.Errorf("suspends is %v: the CFA is %v and the pc %v", suspends, rule.CFA, rule.PC)
		}
	}
}
