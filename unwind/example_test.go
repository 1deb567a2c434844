package unwind_test

import (
	"fmt"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/unwind"
)

// twoFunctions has a root at 0x1000, and at 0x2000 a function that pushed rbx.
// Real rules come from a binary, through image.Image.Rule.
type twoFunctions struct{ epoch unwind.Epoch }

func (c twoFunctions) Epoch() unwind.Epoch      { return c.epoch }
func (twoFunctions) FollowsCall(unwind.PC) bool { return true }

func (twoFunctions) Lookup(pc unwind.PC) (unwind.Site, *unwind.Rule) {
	if pc.Lookup() < 0x2000 {
		return 1, &unwind.Rule{End: unwind.Root}
	}
	rule := &unwind.Rule{
		CFA: unwind.Loc{Kind: unwind.IsReg, Base: arch.RSP, Offset: 16},
		PC:  unwind.Loc{Kind: unwind.AtCFA, Offset: -8},
	}
	rule.SetReg(arch.RBX, unwind.Loc{Kind: unwind.AtCFA, Offset: -16})
	return 2, rule
}

func ExampleWalker_Frames() {
	stack := []byte{42, 0, 0, 0, 0, 0, 0, 0, 0x10, 0x10, 0, 0, 0, 0, 0, 0}
	snapshot := unwind.Snapshot{PC: 0x2004, Memory: unwind.Windows{{Addr: 0x7f00, Bytes: stack}}}
	snapshot.Regs.Set(arch.RSP, 0x7f00)
	snapshot.Regs.Set(arch.RBX, 7)

	stop := unwind.NewWalker(arch.AMD64).Frames(&snapshot, twoFunctions{unwind.NewEpoch()}, func(f *unwind.Frame) bool {
		fmt.Printf("pc %#x, rbx %d", f.PC.Addr, f.Regs.Values[arch.RBX])
		if f.Saved.Has(arch.RBX) {
			fmt.Printf(", saved at %#x", f.SavedAt[arch.RBX])
		}
		fmt.Println()
		return true
	})
	fmt.Println(stop)
	// Output:
	// pc 0x2004, rbx 7
	// pc 0x1010, rbx 42, saved at 0x7f00
	// root
}
