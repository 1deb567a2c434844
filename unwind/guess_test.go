package unwind_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/unwind"
)

func walkWords(a *arch.Arch, code *fakeCode, fp uint64, words []uint64) ([]unwind.Site, unwind.Stop) {
	code.rules[0x100], code.rules[0x1000] = &unwind.Rule{End: unwind.Root}, new(flow.FramePointer(a, false))
	stack, _ := binary.Append(nil, binary.LittleEndian, words)
	s := &unwind.Snapshot{PC: 0x1080, Memory: unwind.Windows{{Addr: stackBase, Bytes: stack}}}
	s.Regs.Set(a.SP, stackBase)
	s.Regs.Set(a.FP, stackBase+8*fp)
	return preciseWalk(unwind.NewWalker(a), s, code)
}

// GCC puts the pair at the bottom of a frame, so following it does not give sp.
func TestAFramePointerStepOnArm64DoesNotInventSP(t *testing.T) {
	caller := &unwind.Rule{CFA: unwind.Loc{Kind: unwind.IsReg, Base: 31, Offset: 32}, PC: unwind.Loc{Kind: unwind.AtCFA, Offset: -24}}
	code := newFakeCode()
	code.rules[0x2000] = caller
	const stale = 0x120
	words := []uint64{stackBase + 32, 0x2010, 0, stale, 0, 0x110, 0, 0}
	if sites, stop := walkWords(arch.ARM64, code, 0, words); stop != unwind.LostRegister || len(sites) != 2 {
		t.Errorf("a caller without a pair gives %x and %v", sites, stop)
	}
	caller.SetReg(29, unwind.Loc{Kind: unwind.AtCFA, Offset: -32})
	if sites, stop := walkWords(arch.ARM64, code, 0, words); stop != unwind.Root || !slices.Equal(sites, []unwind.Site{0x1080, 0x2010, 0x110}) {
		t.Errorf("a caller with a pair gives %x and %v", sites, stop)
	}
}

func TestTheGuessOnMIPSIsBounded(t *testing.T) {
	for fp, want := range map[uint64]unwind.Stop{100: unwind.Root, 2100: unwind.NoRule} {
		words := make([]uint64, 2200)
		words[fp+3] = 0x110
		if _, stop := walkWords(arch.MIPS64LE, newFakeCode(), fp, words); stop != want {
			t.Errorf("with fp %d bytes above sp: %v", 8*fp, stop)
		}
	}
}
