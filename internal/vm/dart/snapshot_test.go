package dart

import (
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/unwind"
)

// zeros is a process whose memory is all there.
type zeros struct{}

func (zeros) Read(_ uint64, p []byte) int { return len(p) }
func (zeros) ReadAll([]unwind.Window)     {}
func (zeros) RegionEnd(uint64) uint64     { return 0 }

func TestASampleOnARM64CopiesTheStackThatIsInUse(t *testing.T) {
	const parked, used, frame, top, inDart, inC = 0x700000, 0x7f0000, 0x7f0040, 0x7f8000, 0x1800, 0x3000
	recipe := capture.Stacks(arch.ARM64, capture.UsualReach, text{0x1000, 0x2000}.Capture)
	for _, c := range []struct{ pc, x15, want uint64 }{{inDart, used, used}, {inDart, 1, parked}, {inC, used, parked}} {
		var vars [capture.Vars]uint64
		var regs unwind.Registers
		var runner capture.Runner
		vars[capture.PC], vars[capture.SP], vars[capture.StackTop] = c.pc, parked, top
		regs.Set(flow.DartStackARM64, c.x15)
		regs.Set(arch.ARM64.FP, frame)
		runner.Run(recipe, vars, &regs, zeros{})
		if len(runner.Windows) == 0 || runner.Windows[0].Addr != c.want-capture.RedZone {
			t.Errorf("with the pc %#x and x15 %#x, the copy does not start at %#x", c.pc, c.x15, c.want)
		}
	}
}
