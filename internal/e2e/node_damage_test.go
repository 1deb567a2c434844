//go:build linux && amd64

package e2e

import (
	"bufio"
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/ptrace"
	"github.com/unspool/unspool/internal/stopped"
	"github.com/unspool/unspool/unwind"
)

// A walk of a damaged heap may end early or lack names, but must end.
func TestADamagedHeapIsNeverTrusted(t *testing.T) {
	forEachNode(t, "", func(s scene) {
		cmd := s.Command("exec ./js stopped.js wait 3000")
		input, _ := cmd.StdinPipe()
		output, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			s.t.Fatal(err)
		}
		defer func() { _, _ = input.Close(), cmd.Wait() }()
		_, _ = bufio.NewReader(output).ReadString('\n')
		s.walkWithDamage(cmd.Process.Pid)
	})
}

// walkWithDamage walks a waiting process many times, and changes some of the words that
// its runtime's plug-in reads.
func (s scene) walkWithDamage(pid int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	held, err := ptrace.Interrupt(pid)
	if err != nil || !held.Await() {
		s.t.Fatal(err)
	}
	defer held.Release()
	var snapshot unwind.Snapshot
	if err := ptrace.Registers(pid, &snapshot); err != nil {
		s.t.Fatal(err)
	}

	var random *rand.Rand
	var oneIn int
	heap := &source.Blocks{Size: 256, Read: func(addr uint64, p []byte) int {
		n := live.Read(pid, addr, p)
		for at := 0; at+8 <= n && oneIn > 0; at += 8 {
			if random.IntN(oneIn) == 0 {
				neighbour := binary.LittleEndian.Uint64(p[8*random.IntN(n/8):])
				values := []uint64{0, random.Uint64(), 1<<63 - 1<<32, 1<<64 - 1<<32, uint64(random.IntN(300)) << 32, neighbour, addr + 1}
				binary.LittleEndian.PutUint64(p[at:], values[random.IntN(len(values))])
			}
		}
		return n
	}}
	snapshot.Memory = &source.Blocks{Size: 4096, Read: func(addr uint64, p []byte) int { return live.Read(pid, addr, p) }}
	code := stopped.NewCode(arch.AMD64, heap)
	mappings, err := stopped.NewLive(pid, code, nil)
	if err != nil || mappings.Update() != nil {
		s.t.Fatal(err)
	}
	defer mappings.Close()

	counts := map[int]bool{}
	for seed := range uint64(150) {
		random, oneIn = rand.New(rand.NewPCG(seed, 0)), int(seed%10*seed%10*20)
		heap.Forget(^uint64(0))
		code.FindRuntimes()
		named := 0
		stop := unwind.NewWalker(arch.AMD64).Frames(&snapshot, code, func(f *unwind.Frame) bool {
			if code.Place(f.Site).Module == nil && code.Name(f.Site).Tier != "" {
				named++
			}
			return true
		})
		if counts[named] = true; oneIn == 0 && (stop != unwind.Root || named < 8) {
			s.t.Fatalf("with no damage, %d frames are named, and the walk ends: %v", named, stop)
		}
	}
	if len(counts) < 3 {
		s.t.Errorf("the damage made little difference: %v", counts)
	}
}
