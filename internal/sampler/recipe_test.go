//go:build linux && amd64

package sampler_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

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

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("this test needs root")
	}
}

// start starts a program that prints an address. Sampling ends with the program.
func start(t *testing.T, method, program string, args ...string) (s *sampler.Sampler, cmd *exec.Cmd, printed uint64) {
	t.Helper()
	s, err := sampler.Open(sampler.Options{Method: method, Event: "cpu-clock"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	cmd = exec.Command(program, args...)
	out, _ := cmd.StdoutPipe()
	if err := s.Start(cmd); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	if _, err := fmt.Fscan(out, &printed); err != nil {
		t.Fatal(err)
	}
	go func() {
		live.AwaitExit(cmd.Process.Pid)
		s.Stop()
	}()
	return s, cmd, printed
}

func TestARecipeCapturesAListInTheHeapAtTheSample(t *testing.T) {
	dir := testprog.NewDir(t)
	dir.Run("gcc -O2 listed.c -o listed")
	for _, method := range []string{"bpf", "ptrace"} {
		t.Run(method, func(t *testing.T) {
			if method == "bpf" {
				needRoot(t)
			}
			s, cmd, state := start(t, method, dir.File("listed"), "600")
			c := listChecker{t: t, state: state}
			s.Capture(cmd.Process.Pid, capture.Stacks(arch.AMD64, capture.UsualReach, followList(c.state)))
			if err := s.Run(&c); err != nil || c.lists < 20 || c.stacks != c.lists {
				t.Errorf("%d whole lists, %d of them with the stack too; error: %v", c.lists, c.stacks, err)
			}
		})
	}
}

// randomRecipe wanders through maze.c's pointers. Its jumps go forward.
func randomRecipe(random *rand.Rand, maze uint64) capture.Recipe {
	b := capture.NewBuilder(arch.AMD64)
	vars := []capture.Var{b.Var(), b.Var(), b.Var()}
	some := func() capture.Var { return vars[random.IntN(len(vars))] }
	for _, v := range vars {
		b.Set(v, capture.Zero, int64(maze)+8*random.Int64N(4096))
	}
	b.CopyBytes(vars[0], 8)
	for range 20 {
		skip := b.Label()
		[]func(x, y capture.Var, to capture.Label){b.IfBelow, b.IfEqual}[random.IntN(2)](some(), some(), skip)
		switch v := some(); random.IntN(5) {
		case 0:
			b.CopyBytes(v, random.Int64N(20000))
		case 1:
			b.Copy(v, some())
		case 2:
			b.Align(v, v, 8)
			b.Set(v, v, 8*random.Int64N(8))
		default:
			b.Load(v, some(), 8*random.Int64N(100))
		}
		b.Mark(skip)
	}
	return b.Recipe()
}

type process int

func (p process) Read(addr uint64, data []byte) int { return live.Read(int(p), addr, data) }
func (process) ReadAll([]unwind.Window)             {}
func (process) RegionEnd(uint64) uint64             { return 0 }

// A comparer gives a process one recipe after another.
type comparer struct {
	listChecker
	sampler *sampler.Sampler
	pid     int
	random  *rand.Rand
	since   time.Duration
	want    capture.Runner
	left    int
}

func (c *comparer) next() {
	recipe := randomRecipe(c.random, c.state)
	c.want.Reset(nil, nil)
	c.want.Run(recipe, [capture.Vars]uint64{}, new(unwind.Registers), process(c.pid))
	c.sampler.Capture(c.pid, recipe)
	c.since = c.sampler.Now()
}

func (c *comparer) Handle(e *source.Event) {
	if e.Kind != source.Sampled || e.Time < c.since || c.left == 0 {
		return
	}
	if diff := cmp.Diff(c.want.Windows, e.Sample.Windows); diff != "" {
		c.t.Errorf("(-Go +eBPF):\n%.2000s", diff)
	}
	if c.left--; c.left == 0 {
		c.sampler.Stop()
	}
	c.next()
}

func TestTheKernelRunsARecipeAsGoDoes(t *testing.T) {
	needRoot(t)
	dir := testprog.NewDir(t)
	dir.Run("gcc -O2 maze.c -o maze")
	s, cmd, maze := start(t, "bpf", dir.File("maze"))
	c := comparer{listChecker: listChecker{t: t, state: maze}, sampler: s, pid: cmd.Process.Pid, random: rand.New(rand.NewPCG(1, 0)), left: 200}
	c.next()
	if err := s.Run(&c); err != nil || c.left > 0 {
		t.Errorf("%d recipes were not tried: %v", c.left, err)
	}
}
