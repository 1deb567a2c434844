//go:build linux && amd64

package e2e

import (
	"bufio"
	"fmt"
	"math"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/unspool/unspool/internal/testprog"
)

// A user is someone who records with the default flags.
type user struct {
	name, prefix string
	isRoot       bool
	// sampler is the first one that auto should choose.
	sampler string
}

var users = []user{{"root", "", true, "bpf"}, {"user", "", false, "perf"}, {"denied", "./deny ", false, "ptrace"}}

const buildDeny = "gcc deny.c -o deny;"

// as runs a script that must succeed, with the user's prefix before it.
func (s scene) as(u user, script string) result {
	s.t.Helper()
	if !u.isRoot {
		return s.must(u.prefix + script)
	}
	needRoot(s.t)
	r := s.finish(s.Command(script))
	if r.status != 0 {
		s.t.Fatalf("%s: status %d\n%s", script, r.status, r.stderr)
	}
	return r
}

// expectKnownChains leaves the exact share to the benchmark, as the start of a
// short run on a busy machine weighs too much.
func (s scene) expectKnownChains(w *testprog.Workload) {
	s.t.Helper()
	stacks := s.folded("")
	if score := w.Score(stacks.Stacks); len(score.Wrong) > 0 || score.Right < enough || score.Right < score.All*2/3 {
		s.t.Errorf("%d of %d are right, and these are wrong:\n%v\namong:\n%v", score.Right, score.All, score.Wrong, stacks)
	}
	for _, chain := range w.Chains {
		if stacks.Count(chain) == 0 {
			s.t.Errorf("no sample has the stack %s:\n%v", chain, stacks)
		}
	}
}

func TestAutoGivesWholeStacksToEveryUser(t *testing.T) {
	for _, w := range []testprog.Workload{testprog.OneMegabyte, testprog.WideFrame, testprog.DeepFiber, testprog.HugeThread, testprog.Musl, testprog.GoAndC} {
		for _, u := range users {
			t.Run(w.Name+"/"+u.name, func(t *testing.T) {
				s := newScene(t, buildDeny+w.Build)
				r := s.as(u, "unspool record -- "+strings.ReplaceAll(w.Command, "UNITS", "800"))
				if expectText(t, r.stderr, ", "+u.sampler); u.sampler == "perf" {
					expectText(t, r.stderr, "perf+ptrace sampler", "was sampled with ptrace")
				}
				s.expectKnownChains(&w)
			})
		}
	}
}

func TestAutoStopsNothingThatPerfCanServe(t *testing.T) {
	s := newScene(t, "gcc -O2 chain.c -o chain")
	if s.record("./chain"); s.report("").Sampler != "perf" {
		t.Errorf("the sampler was %s", s.report("").Sampler)
	}
}

func TestThePerfSamplerSaysWhatItCannotCopy(t *testing.T) {
	s := newScene(t, "gcc -O2 -pthread deep.c -o deep; gcc -O2 -pthread signals.c -o signals")
	expectText(t, s.must("unspool record --sampler perf -- ./deep wide 100").stderr, "stack not captured, most often at wide", "64 KB")
	s.folded("").expectChain("deep;[incomplete: stack not captured];wide;busy")
	// One copy cannot hold two distant stacks, and they are not joined by guess.
	s.must("unspool record --sampler perf -- ./signals apart")
	s.folded("").expectChain("signals;[incomplete: stack switch];trap;*;on_trap;busy")
}

func TestAnAlternateSignalStack(t *testing.T) {
	for _, u := range []user{users[0], users[2]} {
		for mode, chain := range map[string]string{"apart": "START;main;provoke", "adjacent": "signals;*;*;in_thread;provoke"} {
			t.Run(u.name+"/"+mode, func(t *testing.T) {
				s := newScene(t, buildDeny+"gcc -O2 -pthread signals.c -o signals")
				s.as(u, "unspool record -- ./signals "+mode)
				s.folded("").expectChain(chain + ";trap;*;on_trap;busy")
			})
		}
	}
}

func TestThreadsGetTheirShareOfCPUTime(t *testing.T) {
	for name, c := range map[string]struct {
		user
		arguments string
	}{"bpf": {users[0], ""}, "perf": {users[1], ""}, "ptrace": {users[2], ""}, "thinned": {users[0], "deep"}, "handed over": {users[1], "deep"}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, buildDeny+"gcc -O2 -pthread split.c -o split")
			s.as(c.user, "unspool record -- ./split 2000 "+c.arguments)
			stacks := s.folded("")
			for function, want := range map[string]float64{"seventy": 70, "twenty": 20, "ten": 10, "idle": 0} {
				// The benchmark holds a longer run to 2 points.
				if got := 100 * float64(stacks.Count("...;"+function+";...")) / float64(stacks.Count("*;...")); math.Abs(got-want) > 5 {
					t.Errorf("%s has %.1f%%:\n%v", function, got, stacks)
				}
			}
		})
	}
}

var disturbances = []string{"waits", "pipe", "socket", "reads", "signals", "jobs", "lives", "orphans", "shorts"}

func TestTheTargetDoesNotNoticePtrace(t *testing.T) {
	for _, mode := range disturbances {
		t.Run(mode, func(t *testing.T) {
			s := newScene(t, "gcc -O2 -pthread unaware.c -o unaware")
			expectText(t, s.must("timeout -s KILL 60 unspool record --sampler ptrace -F 2000 -- ./unaware "+mode+" 1500").stdout, "undisturbed")
			if r := s.report(""); r.Samples == 0 || r.Complete < r.Samples*9/10 {
				t.Errorf("%d of %d stacks are complete: %v", r.Complete, r.Samples, r.Incomplete)
			}
		})
	}
}

// start starts a script as an ordinary user, and returns the pid that it prints and
// the rest of its output.
func (s scene) start(script string) (cmd *exec.Cmd, pid int, out *bufio.Reader) {
	s.t.Helper()
	cmd = s.asUser("exec " + script + " 2>&1")
	pipe, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _, _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL), cmd.Wait() })
	out = bufio.NewReader(pipe)
	line, _ := out.ReadString('\n')
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	if err != nil {
		s.t.Fatalf("%s printed %q", script, line)
	}
	return cmd, pid, out
}

func TestTheTargetDoesNotNoticeWhenUnspoolIsKilledOrStopped(t *testing.T) {
	for _, mode := range disturbances {
		t.Run(mode, func(t *testing.T) {
			s := newScene(t, "gcc -O2 -pthread unaware.c -o unaware")
			_, pid, out := s.start("./unaware " + mode + " 2500")
			// The last one stays stopped until the target is done.
			for i, signal := range []syscall.Signal{9, 9, 9, 9, 9, 9, 9, 9, syscall.SIGSTOP} {
				recorder := s.asUser(fmt.Sprint("exec unspool record --sampler ptrace -F 4000 --pid ", pid))
				if err := recorder.Start(); err != nil {
					t.Fatal(err)
				}
				time.Sleep(time.Duration(100+7*i) * time.Millisecond)
				_ = recorder.Process.Signal(signal)
				t.Cleanup(func() { _, _ = recorder.Process.Kill(), recorder.Wait() })
			}
			watchdog := time.AfterFunc(time.Minute, func() { _ = syscall.Kill(-pid, syscall.SIGKILL) })
			defer watchdog.Stop()
			if verdict, _ := out.ReadString('\n'); verdict != "undisturbed\n" {
				t.Errorf("the target says %q", verdict)
			}
		})
	}
}

func TestATransferThatNeverEndsHoldsUpNeitherTheUserNorTheProfile(t *testing.T) {
	s := newScene(t, "")
	// The reader reads for a second, and then nothing more.
	_, pid, _ := s.start(`bash -c 'exec 3> >(timeout 1 cat >/dev/null; exec sleep 60); echo $$; exec dd if=/dev/zero bs=32M >&3'`)
	s.must(fmt.Sprint("timeout -s KILL 30 unspool record --wall --duration 3s --pid ", pid))
	if r := s.report(""); float64(r.Weight)/1e9 < 0.8*r.Seconds || syscall.Kill(pid, 0) != nil {
		t.Errorf("the samples weigh %.2f s of %.2f s, or the target is gone", float64(r.Weight)/1e9, r.Seconds)
	}
}

func TestPtraceFollowsChildrenDaemonsAndReplacedLibraries(t *testing.T) {
	s := newScene(t, buildPlugins+"gcc -O2 -pthread family.c -o family; gcc -O2 -g chain.c -o chain; gcc -O2 loader.c -o loader; cp chain daemon")
	s.must(`unspool record --sampler ptrace -F 999 -- sh -c './family ./chain; (./daemon &) | cat; ./loader ./liba.so ./libb.so'`)
	stacks := s.folded("")
	stacks.expectChain("family;*clone*;start_thread;in_thread;work_of_thread")
	stacks.expectChain("START;main;work_of_child")
	stacks.expectChain("START;main;run;enter;work_a")
	stacks.expectChain("START;main;run;enter;work_b")
	s.folded("--thread worker").expect("*;...", "family;*clone*;...")
	for _, name := range []string{"chain", "daemon"} {
		s.folded("--process " + name).expectChain(inlinedChain)
	}
}

func TestHundredsOfThreads(t *testing.T) {
	for _, u := range users {
		t.Run(u.name, func(t *testing.T) {
			s := newScene(t, buildDeny+"gcc -O2 -pthread crowd.c -o crowd")
			s.as(u, "unspool record -- ./crowd 300 6 100")
			s.folded("").expectChain("crowd;clone3;start_thread;in_thread;busy")
		})
	}
}

func TestWallShowsWhereThreadsWait(t *testing.T) {
	// With frame pointers, a walk needs a register that a sleeping thread does not show.
	for _, flags := range []string{"", "-fno-omit-frame-pointer"} {
		t.Run(flags, func(t *testing.T) {
			s := newScene(t, "gcc -O2 -pthread split.c -o split "+flags+"; gcc -O2 -pthread unaware.c -o unaware "+flags)
			s.must("unspool record --wall -- ./split 1000")
			stacks, seconds := s.folded(""), s.report("").Seconds
			stacks.expect("...;idle;...", "split;clone3;start_thread;idle;...")
			stacks.expect("...;main;*join*;...", "START;main;...")
			stacks.expect("...;ten;usleep;...", "split;clone3;start_thread;ten;usleep;...")
			stacks.expect("...;seventy", "split;clone3;start_thread;seventy")
			if asleep := float64(stacks.Count("...;idle;sleep;...")) / 249; asleep < seconds*0.8 || asleep > seconds*1.05 {
				t.Errorf("a thread slept for %.2f s of %.2f s", asleep, seconds)
			}

			expectText(t, s.must("unspool record --wall -- ./unaware waits 1000").stdout, "undisturbed")
			s.folded("").expect("...;long_wait;epoll_wait", "unaware;clone3;start_thread;long_wait;epoll_wait")
		})
	}
}

func TestASamplerThatIsNotAllowedSaysWhatItLacks(t *testing.T) {
	s := newScene(t, buildDeny+"gcc -DDENY=SYS_ptrace deny.c -o deny-all; gcc -O2 -pthread deep.c -o deep")
	for script, message := range map[string]string{
		"unspool record --sampler bpf true":               "CAP_BPF and CAP_PERFMON",
		"./deny unspool record --sampler perf true":       "perf_event_open is denied",
		"./deny-all unspool record --sampler ptrace true": "CAP_SYS_PTRACE",
		"./deny-all unspool record true":                  "no sampler is allowed here",
		"./deny unspool record -e page-faults true":       "perf_event_open is denied",
		"unspool record --sampler ptrace -e cycles true":  "cannot count cycles",
		"unspool record --sampler perf --wall true":       "sees only threads that run",
	} {
		if r := s.try(script); r.status == 0 || !strings.Contains(r.stderr, message) {
			t.Errorf("%s: want %q, got %+v", script, message, r)
		}
	}
}
