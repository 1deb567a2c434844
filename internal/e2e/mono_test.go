//go:build linux && amd64

package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/unspool/unspool/internal/testprog"
)

// forEachMono runs a test in a scene where $PWD/cli is one version.
func forEachMono(t *testing.T, name, program string, test func(s scene)) {
	for version, path := range testprog.Monos() {
		if version == "6.8" || testprog.Full() {
			t.Run(strings.TrimSuffix(version+"/"+name, "/"), func(t *testing.T) {
				test(newScene(t, buildDeny+testprog.BuildMono("gcc", program)+"ln -s "+path+" cli"))
			})
		}
	}
}

// expectMonoShape leaves the exact shares to the benchmark.
func (s scene) expectMonoShape(shape testprog.MonoShape) {
	s.t.Helper()
	if score := shape.Score(s.folded("").Stacks); score.AtEnd < enough || score.Right < score.All*3/4 || score.Skipped > 0 {
		s.t.Errorf("%d of %d samples are right, and %d have the whole chain. The others are:\n%v", score.Right, score.All, score.AtEnd, score.Others)
	}
}

func TestMonoHasItsKnownChains(t *testing.T) {
	for _, shape := range []testprog.MonoShape{testprog.MonoLeaf, testprog.MonoSorting, testprog.MonoC, testprog.MonoLibrary, testprog.MonoGeneric, testprog.MonoThrow} {
		forEachMono(t, shape.Name, "known", func(s scene) {
			for _, u := range []user{users[1], users[0]} {
				s.as(u, "unspool record -- ./cli known.exe "+shape.Name+" 600")
				s.expectMonoShape(shape)
				if r := s.report(""); r.Sampler != u.sampler {
					s.t.Errorf("the sampler is %s, and not %s", r.Sampler, u.sampler)
				}
			}
		})
	}
}

func TestMonoInOtherSettings(t *testing.T) {
	for name, command := range map[string]string{
		"a thread":             "unspool record -- ./cli known.exe thread qsort 600",
		"another domain":       "unspool record -- ./cli known.exe domain qsort 1000",
		"perf denied":          "./deny unspool record -- ./cli known.exe qsort 600",
		"a perf map":           "unspool record -- sh -c 'echo $$ >pid; exec ./cli --jitmap known.exe qsort 600'; rm /tmp/perf-$(cat pid).map",
		"compiled beforehand":  "./cli --aot known.exe; unspool record -- ./cli known.exe qsort 600",
		"one that was running": "./cli known.exe qsort 60000 & sleep 0.5; unspool record --pid $! --duration 1s; kill $!",
	} {
		forEachMono(t, name, "known", func(s scene) {
			s.must(command)
			s.expectMonoShape(testprog.MonoSorting)
		})
	}
}

func TestCodeWithNoTablesIsLeftByItsLMF(t *testing.T) {
	for _, u := range users {
		forEachMono(t, u.name, "known", func(s scene) {
			s.as(u, "unspool record -- ./cli known.exe lost 1500")
			// Until a walk has failed, samples do not capture the newest LMF.
			if score := testprog.MonoLost.Score(s.folded("").Stacks); score.AtEnd < enough || score.Skipped > 0 {
				s.t.Errorf("%d of %d samples have the whole chain. The others are:\n%v", score.AtEnd, score.All, score.Others)
			}
		})
	}
}

func TestFreedDynamicMethodsGetNoWrongName(t *testing.T) {
	for _, u := range users {
		forEachMono(t, u.name, "known", func(s scene) {
			s.as(u, "unspool record -- ./cli known.exe churn 1500")
			if named, unknown, wrong := testprog.ScoreMonoChurn(s.folded("").Stacks); named < enough || len(wrong) > 0 {
				s.t.Errorf("%d samples are named and %d not, and these are wrong:\n%v", named, unknown, wrong)
			}
			p, names := s.profile(), map[uint64]int{}
			for _, code := range p.Code {
				if strings.Contains(p.Functions[code.Function].Symbol, ":callee_") && bytes.Contains(code.Bytes, []byte{0xc3}) {
					names[code.Start]++
				}
			}
			for _, count := range names {
				if count > 1 {
					return
				}
			}
			s.t.Errorf("no address has the bytes of two methods, among %d", len(names))
		})
	}
}

// expectMonosAccount compares the managed frames of stopped.cs with what Mono says they are.
// That leaves out the wrappers through which C calls.
func expectMonosAccount(t *testing.T, thread threadJSON, account string) {
	t.Helper()
	expectThread(t, thread, "root;_start;...;mono_jit_exec;...;Stopped.Program:Sorts;*:qsort;*qsort*;...;Stopped.Program:Last;...")
	var frames []string
	for i, f := range thread.Frames {
		if f.Module != "[mono]" {
			continue
		}
		if method := thread.Frames[i+1].Method; method != "cfi" {
			t.Errorf("the caller of %s was found by %s", f.Function, method)
		}
		if !strings.Contains(f.Function, "native-to-managed") && !strings.Contains(f.Function, "runtime-invoke") {
			frames = append(frames, f.Function[strings.LastIndexByte(f.Function, ' ')+1:])
		}
	}
	frames = frames[max(0, slices.Index(frames, "Stopped.Program:Last")):]
	if want := strings.Fields(account); len(want) < 10 || !slices.Equal(frames, want) {
		t.Errorf("the frames are\n%v\nand Mono says\n%v", frames, want)
	}
}

// waiting starts a program that prints a line and then reads its input.
func (s scene) waiting(command string) (pid int, line string) {
	cmd := s.Command("exec " + command)
	input, _ := cmd.StdinPipe()
	output, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
	line, _ = bufio.NewReader(output).ReadString('\n')
	s.Run(fmt.Sprintf(`timeout 60 sh -c 'until grep -q "^0 0x0 " /proc/%d/syscall; do sleep 0.01; done'`, cmd.Process.Pid))
	return cmd.Process.Pid, line
}

func TestTheStackOfMonoIsWhatItSaysItIs(t *testing.T) {
	for _, flags := range []string{"", "-O=-aot"} {
		forEachMono(t, flags, "stopped", func(s scene) {
			pid, account := s.waiting("./cli " + flags + " stopped.exe wait")
			expectMonosAccount(s.t, s.threads(fmt.Sprint(pid))[0], account)

			s.dump(testprog.Targets[0], "./cli "+flags+" stopped.exe abort >account")
			expectMonosAccount(s.t, s.threads("dumped")[0], string(s.Read("account")))
		})
	}
}

func TestDamagedTablesOfMonoAreNeverTrusted(t *testing.T) {
	forEachMono(t, "", "stopped", func(s scene) {
		pid, _ := s.waiting("./cli stopped.exe wait")
		s.walkWithDamage(pid)
	})
}

func TestACoreTakesNamesOnlyFromTheAssemblyThatRan(t *testing.T) {
	forEachMono(t, "", "stopped", func(s scene) {
		s.Run("chmod -x stopped.exe") // or else the core has its first page
		s.dump(testprog.Targets[0], "./cli stopped.exe abort >account")
		expectMonosAccount(s.t, s.threads("dumped")[0], string(s.Read("account")))

		s.Run("sed s/Sorts/Wrong/g mono/stopped.cs >other.cs; mcs other.cs -out:stopped.exe")
		expectThread(s.t, s.threads("dumped")[0], "root;_start;...;(unknown function);System.Collections.Generic.List`1:ForEach;...;abort;...")
		if out := s.Run("unspool stack dumped 2>&1"); strings.Contains(out, "Wrong") || strings.Count(out, "it is not the file that ran") != 1 {
			s.t.Errorf("the new file was believed, or that is not said once:\n%s", out)
		}
	})
}

// The program puts values in callee-saved registers, and gdb reads the slots that unspool names.
func TestMonosRegistersAreWhereTheyAreSaidToBe(t *testing.T) {
	forEachMono(t, "", "stopped", func(s scene) {
		s.dump(testprog.Targets[0], "./cli stopped.exe abort >account")
		frames := s.threads("dumped --regs")[0].Frames
		holder := frames[max(0, slices.IndexFunc(frames, func(f frameJSON) bool { return f.Function == "Stopped.Program:Sorts" }))]
		slots := ""
		for _, r := range holder.Registers {
			if strings.HasPrefix(r.Value, "0x5eed") {
				slots += fmt.Sprintf(" -ex 'output/x *(long *)%s'", r.SavedAt)
			}
		}
		expectText(s.t, s.Run("gdb -q -batch -nx -c dumped"+slots), "0x5eed01", "0x5eed02", "0x5eed03")
	})
}

func (s scene) expectEveryStep(command string) {
	s.t.Helper()
	var r struct {
		PCs            int
		RegistersRight int `json:"registers_right"`
	}
	s.decode(command, &r)
	if r.PCs < 1000 || r.RegistersRight != r.PCs {
		s.t.Errorf("the stack and its registers are right at %d of %d instructions", r.RegistersRight, r.PCs)
	}
}

func TestEveryStepOfMonoHasTheTrueStackAndRegisters(t *testing.T) {
	for _, flags := range []string{"", "-O=-aot"} {
		forEachMono(t, flags, "stepped", func(s scene) {
			s.expectEveryStep("LD_PRELOAD=./native.so unspool check --json --from stepped -- ./cli " + flags + " stepped.exe")
		})
	}
}

func TestForeignMono(t *testing.T) {
	target := testprog.Targets[1]
	root, mono := testprog.Package(target.Debian), testprog.Package(target.Debian, "usr", "bin", "mono-sgen")
	library := "MONO_PATH=" + root + "/usr/lib/mono/4.5"
	t.Run("record", func(t *testing.T) {
		s := newScene(t, testprog.BuildMono(target.GCC(), "known"))
		for _, shape := range []testprog.MonoShape{testprog.MonoSorting, testprog.MonoLost} {
			s.must(library + " unspool record --sysroot " + root + " -- " + mono + " known.exe " + shape.Name + " 3000")
			s.expectMonoShape(shape)
		}
	})
	t.Run("core", func(t *testing.T) {
		s := newScene(t, testprog.BuildMono(target.GCC(), "stopped"))
		s.dumpIn(target, root, "-E "+library+" "+mono+" stopped.exe abort >account")
		expectMonosAccount(t, s.threads("dumped --sysroot " + root + " --exe " + mono)[0], string(s.Read("account")))
	})
	t.Run("check", func(t *testing.T) {
		s := newScene(t, testprog.BuildMono(target.GCC(), "stepped"))
		s.expectEveryStep(library + " QEMU_SET_ENV=LD_PRELOAD=./native.so unspool check --json --sysroot " + root + " --from stepped -- " + mono + " stepped.exe")
	})
}

func TestAnUnknownMonoKeepsItsNativeStack(t *testing.T) {
	s := newScene(t, testprog.BuildMono("gcc", "known"))
	binary, err := os.ReadFile(testprog.Monos()["6.8"])
	if err != nil {
		t.Fatal(err)
	}
	s.Write("cli", bytes.ReplaceAll(binary, []byte("6.8.0.105"), []byte("7.1.0.105")))
	const run = "MONO_PATH=/usr/lib/mono/4.5 ./cli known.exe qsort 300;"
	if out := s.must("unspool record -- sh -c '" + run + run + "' 2>&1").stdout; strings.Count(out, "the runtime is Mono 7.1") != 1 {
		t.Errorf("what was lost is not said once:\n%s", out)
	}
	if stacks := s.folded(""); stacks.Count("*;_start;...;mono_main;...") == 0 || strings.Contains(stacks.String(), "Known.") {
		t.Errorf("the native stack is lost, or methods have names:\n%v", stacks)
	}
}
