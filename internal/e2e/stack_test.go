//go:build linux && amd64

package e2e

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/source/gdbstub"
	"github.com/unspool/unspool/internal/testprog"
)

type threadJSON struct {
	TID, Signal, Goroutine int
	Name, Stop, State      string
	Frames                 []frameJSON
}

type frameJSON struct {
	PC, Function, File, Module, Method string
	Line                               int
	Inlined                            bool
	Registers                          map[string]struct {
		Value   string
		SavedAt string `json:"saved_at"`
	}
}

func (s scene) threads(arguments string) []threadJSON {
	s.t.Helper()
	var all struct{ Threads []threadJSON }
	s.decode("unspool stack --json "+arguments, &all)
	return all.Threads
}

// String is the thread's stop and its functions, in the form that pattern takes.
func (t threadJSON) String() string {
	parts := []string{t.Stop}
	for _, f := range slices.Backward(t.Frames) {
		if parts = append(parts, f.Function); f.Inlined {
			parts[len(parts)-1] += "_[i]"
		}
	}
	return strings.Join(parts, ";")
}

func expectThread(t *testing.T, thread threadJSON, want string) {
	t.Helper()
	if !testprog.Pattern(want).MatchString(thread.String()) {
		t.Errorf("thread %d has the stack\n%v\nand not\n%s", thread.TID, thread, want)
	}
}

// dump runs a program that dies, and leaves its core as "dumped". A foreign one
// runs under qemu-user.
func (s scene) dump(target testprog.Target, command string) {
	s.t.Helper()
	s.dumpIn(target, target.Sysroot(), command)
}

func (s scene) dumpIn(target testprog.Target, sysroot, command string) {
	s.t.Helper()
	if target.Arch == arch.AMD64 {
		// Where the kernel hands cores to a service, gdb has to write one.
		s.Run(`rm -f core; (ulimit -c unlimited; ` + command + `) 2>/dev/null || true
			[ -e core ] || gdb -q -batch -ex 'handle SIGSEGV pass' -ex run -ex 'gcore core' --args env ` + command + ` >/dev/null 2>&1; mv core dumped`)
		return
	}
	// The directory keeps the kernel from dumping qemu too.
	s.Run(fmt.Sprintf("mkdir -p core; (ulimit -c unlimited; %s -L %s %s) 2>/dev/null || true; mv qemu_*.core dumped", gdbstub.Emulator(target.Arch), sysroot, command))
}

const toCrash = "root;*start;*;*;main;outer;middle_[i];...;compare;crash"

func TestCoresOfEveryArchitecture(t *testing.T) {
	for _, target := range testprog.Targets {
		for _, kind := range []string{"-pie", "-no-pie", "-static"} {
			t.Run(target.Name+kind, func(t *testing.T) {
				// The program has lines, but only the tables that it gets by default.
				s := newScene(t, fmt.Sprintf("%s -O2 -g -w %s -pthread crash.c -o crash; %s-objcopy -R .debug_frame crash", target.GCC(), kind, target.Triple))
				for how, end := range map[string]string{"": "", "abort": ";abort;...", "null": ";??", "handler": ";*;on_fault;abort;..."} {
					s.dump(target, "./crash "+how)
					threads := s.threads("dumped --sysroot " + target.Sysroot())
					if len(threads) != 4 || threads[0].Signal == 0 {
						t.Fatalf("%q gives %v", how, threads)
					}
					expectThread(t, threads[0], toCrash+end)
					for _, thread := range threads[1:] {
						expectThread(t, thread, "root;*;*;waiter;wait_here;*pause;...")
					}
				}
			})
		}
	}
}

func TestArmWithExidxOrNothing(t *testing.T) {
	for _, target := range testprog.Targets[2:4] {
		for _, flags := range []string{"-funwind-tables", ""} {
			for _, compiler := range []string{target.GCC(), target.Clang()} {
				t.Run(compiler+flags, func(t *testing.T) {
					s := newScene(t, compiler+" -O2 -w -pthread crash.c -o crash "+flags)
					s.dump(target, "./crash")
					crashed := s.threads("dumped --sysroot " + target.Sysroot())[0]
					expectThread(t, crashed, "root;_start;*;*;main;outer;...;compare;crash")
					if method := crashed.Frames[2].Method; (method == "exidx") != (flags != "") {
						t.Errorf("the caller of compare was found by %s", method)
					}
				})
			}
		}
	}
}

func TestSignedReturnAddresses(t *testing.T) {
	target := testprog.Targets[1]
	for _, tables := range []string{"", "-fno-asynchronous-unwind-tables -fno-unwind-tables"} {
		t.Run(tables, func(t *testing.T) {
			s := newScene(t, target.GCC()+" -O2 -w -mbranch-protection=standard -pthread crash.c -o crash "+tables)
			expectText(t, s.Run(target.Triple+"-objdump -d crash"), "paciasp")
			s.dump(target, "-cpu max ./crash")
			expectThread(t, s.threads("dumped --sysroot " + target.Sysroot())[0], "root;_start;*;*;main;outer;...;compare;crash")
		})
	}
}

func TestAWalkEndsAtAFibersEntry(t *testing.T) {
	for _, target := range testprog.Targets {
		t.Run(target.Name, func(t *testing.T) {
			s := newScene(t, target.GCC()+" -O2 fiber.c -o fiber")
			s.dump(target, "./fiber")
			expectThread(t, s.threads("dumped --sysroot " + target.Sysroot())[0], "root;*;in_fiber")
		})
	}
}

func TestASmashedStackEndsWithAReason(t *testing.T) {
	for _, target := range testprog.Targets {
		t.Run(target.Name, func(t *testing.T) {
			s := newScene(t, target.GCC()+" -O2 -w -pthread crash.c -o crash")
			s.dump(target, "./crash smash")
			expectThread(t, s.threads("dumped --sysroot " + target.Sysroot())[0], "address outside any code;...;crash")
		})
	}
}

func TestGoCodeOfEveryArchitecture(t *testing.T) {
	for _, target := range testprog.Targets {
		if target.GOARCH == "" {
			continue
		}
		t.Run(target.Name, func(t *testing.T) {
			s := newScene(t, "GOARCH="+target.GOARCH+" go build -ldflags=-s -o steps gosteps/main.go")
			r := s.checked("--from main.steps -- ./steps")
			if r.PCs < 30 || r.Right != r.PCs {
				t.Errorf("%+v", r)
			}
		})
	}
}

func TestCoresAsUsersHaveThem(t *testing.T) {
	native, foreign := testprog.Targets[0], testprog.Targets[4]
	s := newScene(t, "gcc -O2 -g -w -pthread crash.c -o crash; gcc -O1 -w -pthread crash.c -o other; "+foreign.GCC()+" -O2 -w -pthread crash.c -o foreign")
	s.dump(native, "./crash")
	want := s.Run("unspool stack dumped")
	expectText(t, want, "killed by SIGSEGV\n#0 ", "inlined             middle at ", "crash.c:", "\n3 threads: ")
	if got := s.Run("zstd -q dumped; unspool stack dumped.zst"); got != want {
		t.Errorf("the compressed core gives\n%s", got)
	}
	expectThread(t, s.threads(`$(gdb -q -batch -ex run -ex 'gcore gdb.core' ./crash >/dev/null 2>&1; echo gdb.core)`)[0], toCrash)

	run := func(script string, parts ...string) {
		t.Helper()
		r := s.finish(s.Command(script))
		expectText(t, r.stdout+r.stderr, parts...)
	}
	run("head -c 100000 dumped >cut; unspool stack cut", "cut short", "crash at ", "[incomplete: stack not captured]")
	run("head -c 100 dumped >cut; unspool stack cut", "holds no threads")
	run("unspool stack dumped --exe other", "another build", "[incomplete: binary not readable]", "pause")
	run("mv crash moved; unspool stack dumped", "crash was not found; name the program with --exe", "#0   0x", "crash+0x")
	run("unspool stack dumped --exe moved", want)
	run("unspool stack moved", "not a core dump, but a program")
	run("unspool stack crash.c", "not a core dump")
	run(`cp dumped riscv; printf '\xf3' | dd of=riscv bs=1 seek=18 conv=notrunc status=none; unspool stack riscv`, "EM_RISCV", "not supported")

	s.dump(foreign, "./foreign")
	run("unspool stack dumped", "libc.so.6", "pass --sysroot", "compare (foreign)", "[incomplete: binary not readable]")
	run("unspool stack dumped --exe other", "is not for mips64el")
}

func TestRegistersAreGdbs(t *testing.T) {
	s := newScene(t, "gcc -O2 -w -pthread crash.c -o crash")
	s.dump(testprog.Targets[0], "./crash")
	frames := s.threads("dumped --regs")[0].Frames
	for _, f := range frames {
		if f.Function != "outer" {
			continue
		}
		// gdb shows, for a frame, where that one saved its caller's registers.
		oracle := s.Run(`gdb -q -batch -ex 'frame function outer' -ex 'info registers rbx rbp r12 r13 r14 r15 rsp' \
			-ex "x/gx ` + f.Registers["rbx"].SavedAt + `" ./crash dumped 2>&1`)
		oracle = strings.Join(strings.Fields(oracle), " ")
		for name, r := range f.Registers {
			expectText(t, oracle, name+" "+r.Value+" ")
		}
		expectText(t, oracle, fmt.Sprintf("%s: 0x%016s", f.Registers["rbx"].SavedAt, f.Registers["rbx"].Value[2:]))
		expectText(t, s.Run("unspool stack --regs dumped"), "saved at "+f.Registers["rbx"].SavedAt)
		return
	}
	t.Errorf("got %+v", frames)
}

func TestALiveProcessGoesOnAsItWas(t *testing.T) {
	// A thread must be stopped for its registers, which cuts a blocked write short.
	for flags, argument := range map[string]string{"": "write", "--regs": ""} {
		t.Run(flags, func(t *testing.T) {
			s := newScene(t, "gcc -O2 -pthread undisturbed.c -o undisturbed")
			cmd := s.Command("exec ./undisturbed " + argument)
			input, _ := cmd.StdinPipe()
			output, _ := cmd.StdoutPipe()
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() { _ = cmd.Process.Kill() }()
			pid, _ := bufio.NewReader(output).ReadString('\n')
			pid = strings.TrimSpace(pid)
			for range 5 {
				threads := s.threads(flags + " " + pid)
				expectThread(t, threads[0], "root;_start;...;main;...;*read*")
				expectThread(t, threads[1], "root;*clone*;start_thread;in_epoll;epoll_wait")
				expectThread(t, threads[2], "root;*clone*;start_thread;in_loop;busy")
			}
			if r := s.try("unspool stack " + pid); os.Geteuid() == 0 {
				expectText(t, r.stderr, "denied; run as root")
			}
			_ = input.Close()
			if err := cmd.Wait(); err != nil {
				t.Errorf("the process noticed: %v", err)
			}
			expectText(t, s.try("unspool stack "+pid).stderr, "there is no process")
		})
	}
}

func TestAStoppedProcessStaysStopped(t *testing.T) {
	s := newScene(t, "gcc -O2 modes.c -o modes")
	expectText(t, s.Run(`./modes forever >/dev/null & sleep 0.2; kill -STOP $!; sleep 0.2
		unspool stack --regs $!; sleep 0.2; cat /proc/$!/status; kill -KILL $!`), "  forever (modes)", "T (stopped)")
}

func TestCodeWithoutTablesIsRecorded(t *testing.T) {
	for name, c := range map[string]struct{ compiler, mode, chain string }{
		"assembly":             {"gcc", "asm", "START;main;call_bare;bare"},
		"moved return address": {"gcc", "drop", "START;main;passes_argument;drops_arguments"},
		"fiber":                {"gcc", "fiber", "bare;*;in_fiber;busy"},
		"musl":                 {"musl-gcc", "thread", "bare;*;*;in_thread;...;compare;busy"},
		"static musl":          {"musl-gcc -static", "thread", "bare;__clone;start;in_thread;...;compare;busy"},
		"musl's main":          {"musl-gcc", "asm", "bare;...;main;call_bare;bare"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, c.compiler+" -O2 -pthread bare.c -o bare")
			s.record("./bare " + c.mode).expectChain(c.chain)
			if r := s.report("--focus '^(busy|bare|drops_arguments)$'"); r.Complete != r.Samples || r.Guessed != 0 {
				t.Errorf("%d of %d stacks are complete: %v", r.Complete, r.Samples, r.Incomplete)
			}
		})
	}
}
