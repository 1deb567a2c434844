//go:build linux && amd64

package sampler_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/sampler"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/unwind"
)

const frameSize, listDepth = 24, 20

// followList is the recipe that an interpreter with such frames would have.
func followList(state uint64) func(*capture.Builder) {
	return func(b *capture.Builder) {
		frame, next, done := b.Var(), b.Label(), b.Label()
		b.Set(frame, capture.Zero, int64(state))
		b.CopyBytes(frame, 16)
		b.Mark(next)
		b.Load(frame, frame, 0)
		b.IfEqual(frame, capture.Zero, done)
		b.CopyBytes(frame, frameSize)
		b.Goto(next)
		b.Mark(done)
	}
}

type listChecker struct {
	t             *testing.T
	state         uint64
	lists, stacks int
}

func (*listChecker) Idle()       {}
func (*listChecker) Tick(uint64) {}

func (c *listChecker) Handle(e *source.Event) {
	if e.Kind != source.Sampled || e.Sample.User != source.NativeUser {
		return
	}
	word := func(addr uint64) uint64 {
		window, stop := e.Sample.Windows.Window(addr)
		if stop != unwind.Unstopped {
			c.t.Errorf("%#x was not captured", addr)
			return 0
		}
		return binary.LittleEndian.Uint64(window.Bytes[addr-window.Addr:])
	}
	if _, stop := e.Sample.Windows.Window(c.state); stop != unwind.Unstopped || word(c.state) == 0 {
		return
	}
	depth := uint64(listDepth)
	for frame := word(c.state); frame != 0; frame, depth = word(frame), depth-1 {
		if word(frame+8) != word(c.state+8) || word(frame+16) != depth {
			c.t.Fatalf("the frame at depth %d is of generation %d, in a list of generation %d", depth, word(frame+8), word(c.state+8))
		}
	}
	if depth == 0 {
		c.lists++
	}
	if _, stop := e.Sample.Windows.Window(e.Sample.Regs.Values[arch.RSP]); stop == unwind.Unstopped {
		c.stacks++
	}
}

func TestARecipeCapturesAListInTheHeapAtTheSample(t *testing.T) {
	dir := testprog.NewDir(t)
	dir.Run("gcc -O2 listed.c -o listed")
	for _, method := range []string{"bpf", "ptrace"} {
		t.Run(method, func(t *testing.T) {
			if method == "bpf" && os.Geteuid() != 0 && os.Getenv("CI") == "" {
				t.Skip("this test needs root")
			}
			s, err := sampler.Open(sampler.Options{Method: method, Event: "cpu-clock"})
			if err != nil {
				t.Fatal(err)
			}
			defer s.Close()
			cmd := exec.Command(dir.File("listed"), "600")
			out, _ := cmd.StdoutPipe()
			c := listChecker{t: t}
			if err := s.Start(cmd); err != nil {
				t.Fatal(err)
			}
			if _, err := fmt.Fscan(out, &c.state); err != nil {
				t.Fatal(err)
			}
			s.Capture(cmd.Process.Pid, capture.Stacks(arch.AMD64, capture.UsualReach, followList(c.state)))
			go func() {
				live.AwaitExit(cmd.Process.Pid)
				s.Stop()
			}()
			if err := s.Run(&c); err != nil || cmd.Wait() != nil || c.lists < 20 || c.stacks != c.lists {
				t.Errorf("%d whole lists, %d of them with the stack too; error: %v", c.lists, c.stacks, err)
			}
		})
	}
}
