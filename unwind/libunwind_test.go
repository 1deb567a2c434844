//go:build linux && amd64

package unwind_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/oracle"
	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/unwind"
)

func TestSameRegistersAndSaveLocationsAsLibunwind(t *testing.T) {
	d := testprog.NewDir(t)
	for _, compiler := range []string{"gcc -O2", "gcc -O0", "clang-19 -O2", "clang-19 -Os"} {
		oracle.BuildUnwound(d, compiler)
		for _, mode := range []string{"plain", "signal", "altstack"} {
			u := oracle.Unwind(d, mode)
			w := unwind.NewWalker(arch.AMD64)
			var frames []oracle.Frame
			stop := w.Frames(&u.Snapshot, u.Code, func(f *unwind.Frame) bool {
				frame := oracle.Frame{PC: f.PC.Addr, SP: f.Regs.Values[arch.RSP]}
				for i, reg := range slices.Collect(arch.AMD64.CalleeSaved.All()) {
					if frame.Values[i], _ = f.Regs.Get(reg); f.Saved.Has(reg) {
						frame.SavedAt[i] = f.SavedAt[reg]
					}
				}
				frames = append(frames, frame)
				return true
			})
			if diff := cmp.Diff(u.Frames, frames); diff != "" || stop != unwind.Root || len(frames) < 45 {
				t.Errorf("%s, %s: %d frames, then %v (-libunwind +ours):\n%s", compiler, mode, len(frames), stop, diff)
			}

			sites, stop := fastWalk(w, &u.Snapshot, u.Code, new(unwind.History))
			if stop != unwind.Root || !slices.EqualFunc(sites, u.Frames, func(s unwind.Site, f oracle.Frame) bool { return u.Code.PCs[s].Addr == f.PC }) {
				t.Errorf("%s, %s: the fast gear gives %d frames, then %v", compiler, mode, len(sites), stop)
			}

			var history unwind.History
			visit := func(*unwind.Frame) bool { return true }
			if allocations := testing.AllocsPerRun(10, func() {
				w.Stack(&u.Snapshot, u.Code, &history)
				w.Frames(&u.Snapshot, u.Code, visit)
			}); allocations != 0 {
				t.Errorf("%s, %s: a repeated walk allocates %v times", compiler, mode, allocations)
			}
			u.Code.Close()
		}
	}
}
