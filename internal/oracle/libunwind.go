package oracle

import (
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/unwind"
)

// An Unwound is a snapshot of the program unwound.c, and libunwind's walk of it.
type Unwound struct {
	Snapshot unwind.Snapshot
	Code     *Code
	Frames   []Frame
}

// A Frame has the callee-saved registers in order of number. SavedAt is zero
// for one that is still in the processor.
type Frame struct {
	PC, SP          uint64
	Values, SavedAt [6]uint64
}

// BuildUnwound builds unwound.c with a compiler and its flags.
func BuildUnwound(d *testprog.Dir, compiler string) {
	d.Run(compiler + " unwound.c -o unwound -lunwind")
}

// Unwind runs the program that BuildUnwound built, in one of its modes.
func Unwind(d *testprog.Dir, mode string) *Unwound {
	u := &Unwound{Code: NewCode()}
	var windows unwind.Windows
	for line := range strings.Lines(d.Run("./unwound dump " + mode)) {
		fields := strings.Fields(line)
		n := make([]uint64, len(fields))
		for i, field := range fields {
			n[i], _ = strconv.ParseUint(field, 0, 64)
		}
		switch fields[0] {
		case "map":
			u.Code.Map(n[1], n[2], n[3], fields[4])
		case "reg":
			if reg := arch.Reg(n[1]); reg == arch.RIP {
				u.Snapshot.PC = n[2]
			} else {
				u.Snapshot.Regs.Set(reg, n[2])
			}
		case "mem":
			data, _ := hex.DecodeString(fields[2])
			windows = append(windows, unwind.Window{Addr: n[1], Bytes: data})
		case "frame":
			frame := Frame{PC: n[1], SP: n[2]}
			for i := range frame.Values {
				frame.Values[i], frame.SavedAt[i] = n[3+2*i], n[4+2*i]
			}
			u.Frames = append(u.Frames, frame)
		}
	}
	u.Snapshot.Memory = windows
	return u
}
