//go:build linux

package qemu

import (
	"slices"
	"time"
)

// A pace spaces out the samples of a program that runs much code. The emulator
// translates all of that again after each stop, and with too many stops does little else.
// A sample in a block that none has been in lately is the sign.
type pace struct {
	recent [256]uint64
	count  int
	// pause is how long to wait, beyond the period.
	pause time.Duration
}

func (p *pace) after(pc uint64, period time.Duration) time.Duration {
	const longest = 100 * time.Millisecond
	if slices.Contains(p.recent[:], pc) {
		p.pause = p.pause * 3 / 4
	} else {
		p.pause = min(p.pause*5/4+period/4, longest)
	}
	p.recent[p.count%len(p.recent)] = pc
	p.count++
	return p.pause
}
