//go:build linux && amd64

package e2e

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/unspool/unspool/internal/source/gdbstub"
	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/profile"
)

const dartMapFlag = "--generate-perf-events-symbols"

// forEachDart runs a test with the command of a program, in each mode.
func forEachDart(t *testing.T, program string, test func(s scene, mode testprog.DartMode, command string)) {
	for _, mode := range testprog.DartModes {
		t.Run(mode.Name, func(t *testing.T) {
			test(newScene(t, buildDeny+testprog.BuildDart()+mode.Build(program)), mode, mode.Command(program))
		})
	}
}

// expectDartShape leaves the exact shares to the benchmark.
func (s scene) expectDartShape(shape testprog.Shape) {
	s.t.Helper()
	if score := shape.Score(testprog.AsFromNode(s.folded("").Stacks)); score.AtEnd < enough || score.Right < score.All*9/10 {
		s.t.Errorf("%s: %d of %d are right, and %d whole. The others are:\n%v", shape.Name, score.Right, score.All, score.AtEnd, score.Others)
	}
}

// withMap is the command of a user who wants names.
func withMap(command string) string {
	return strings.Replace(command, "sdk/dart ", "sdk/dart "+dartMapFlag+" ", 1)
}

func removeMap(pid int) bool { return os.Remove(fmt.Sprintf("/tmp/perf-%d.map", pid)) == nil }

func TestDartHasItsKnownChains(t *testing.T) {
	forEachDart(t, "known", func(s scene, mode testprog.DartMode, command string) {
		for i, shape := range testprog.DartShapes {
			if mode == testprog.DartAOT && i > 0 { // an executable has the same code
				break
			}
			s.as(users[i%2], "unspool record -- "+command+shape.Name+" 500")
			s.expectDartShape(shape)
			if shape == testprog.DartInlined && mode != testprog.DartJIT {
				s.folded("").expect("...;leaf", "...;middle;sums;element_[i];leaf")
			}
		}
		s.as(users[2], "unspool record -- "+command+"qsort 1000")
		s.expectDartShape(testprog.DartSorting)
		s.must(withMap(command) + `qsort 60000 & trap "kill $!; rm -f /tmp/perf-$!.map" EXIT
			until unspool stack $! 2>/dev/null | grep sortNumbers; do kill -0 $!; sleep 0.5; done
			unspool record --pid $! --duration 700ms`)
		s.expectDartShape(testprog.DartSorting)
	})
}

func TestDartsPerfMapIsSwitchedOnAndRemoved(t *testing.T) {
	s := newScene(t, testprog.BuildDart())
	if r := s.must("HOME=$PWD unspool record -- sdk/dart --suppress-analytics run known.dart deopt 1500"); r.stdout != "" {
		t.Errorf("the program's output is now %q", r.stdout)
	}
	p := s.profile()
	if removeMap(p.Processes[len(p.Processes)-1].PID) {
		t.Error("the map was left")
	}
	versions := slices.DeleteFunc(slices.Clone(p.Code), func(c profile.Code) bool { return p.Functions[c.Function].Symbol != "plus" })
	for _, c := range versions {
		if c.Function != versions[0].Function || len(c.Bytes) != int(c.End-c.Start) || !strings.HasSuffix(c.Tier, "optimized") {
			t.Errorf("a version of plus is of function %d, with %d bytes of %d in the tier %q", c.Function, len(c.Bytes), c.End-c.Start, c.Tier)
		}
	}
	if len(versions) < 2 {
		t.Errorf("plus has %d versions", len(versions))
	}
}

func TestDartsServiceNamesInlinedFunctions(t *testing.T) {
	s := newScene(t, testprog.BuildDart()+"mkdir -m 777 tmp")
	// The program runs until the profile, which is written as it goes, shows the function.
	r := s.must(`TMPDIR=$PWD/tmp unspool record --dart-inlines -- sdk/dart known.dart inline 100000 &
		until unspool export --format folded 2>/dev/null | grep ';element_.i.;leaf' >/dev/null; do kill -0 $!; sleep 0.5; done
		stat -c %a tmp/unspool-dart-*; sleep 1; kill $!; wait $! || ls tmp`)
	if r.stdout != "700\n" {
		t.Errorf("the service has spoken, or its directory is open or left: %q", r.stdout)
	}
	// Unoptimized code has a frame for it.
	s.folded("").expect("...;sums_[j];...;leaf_[j]", "...;middle_[j];sums_[j];element_*;leaf_[j]")
	expectText(t, s.try("unspool record --dart-inlines -- true").stderr, "needs a command such as")
	expectText(t, s.try("unspool record --dart-inlines -- sdk/dart --observe known.dart").stderr, "leave out --observe")
}

func TestDartWithoutAMapHasItsStackAndAHint(t *testing.T) {
	s := newScene(t, testprog.BuildDart())
	r := s.must("unspool record -- sh -c 'exec sdk/dart known.dart call 1000'")
	if strings.Count(r.stderr, dartMapFlag) != 1 {
		t.Errorf("there is not one hint:\n%s", r.stderr)
	}
	// From InvokeDartCode to CallNativeThroughSafepoint, as when they have names.
	stacks := s.folded("")
	if all, whole := stacks.Count("...;spin"), stacks.Count("*;clone3;...;"+strings.Repeat("[jit]*;", 7)+"spin"); whole < enough || whole < all*9/10 {
		t.Errorf("%d of %d are whole:\n%v", whole, all, stacks)
	}
}

func TestFreedDartCodeGetsNoWrongName(t *testing.T) {
	s := newScene(t, testprog.BuildDart()+testprog.BuildDartGuests())
	s.must("unspool record -- sdk/dart churn.dart 2500")
	if named, unknown, wrong := testprog.ScoreDartChurn(s.folded("").Stacks); named < enough || len(wrong) > 0 {
		t.Errorf("%d samples are named and %d not, and these are wrong:\n%v", named, unknown, wrong)
	}
}

// expectDartsAccount compares the frames of stopped.dart with what the VM says they are.
func expectDartsAccount(t *testing.T, threads []threadJSON, account string, mode testprog.DartMode) {
	t.Helper()
	thread := threads[max(0, slices.IndexFunc(threads, func(t threadJSON) bool { return strings.Contains(t.String(), ";last;") }))]
	expectThread(t, thread, "root;...;main;first;Second.run;...;stepped;stub FfiCallbackTrampoline;*;callback;third*;last;...")
	if mode == testprog.DartJIT { // whose map has no lines
		account = regexp.MustCompile(`:\d+`).ReplaceAllString(account, ":0")
	}
	var frames []string
	wrapper := regexp.MustCompile("#|Ffi|CallNative") // which the VM leaves out
	for _, f := range thread.Frames {
		if (f.Module == "[dart]" || strings.HasSuffix(f.File, "/stopped.dart")) && !wrapper.MatchString(f.Function) {
			frames = append(frames, fmt.Sprint(f.Function, ":", f.Line))
		}
	}
	if want := strings.Fields(account); len(want) != 6 || !strings.Contains(strings.Join(frames, " "), strings.Join(want, " ")) {
		t.Errorf("the frames are %v, and Dart says %v", frames, want)
	}
}

func TestTheStackOfDartIsWhatItSaysItIs(t *testing.T) {
	forEachDart(t, "stopped", func(s scene, mode testprog.DartMode, command string) {
		cmd := s.Command("exec " + withMap(command) + "getchar")
		input, _ := cmd.StdinPipe()
		output, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			s.t.Fatal(err)
		}
		pid := cmd.Process.Pid
		defer func() { _, _, _ = input.Close(), cmd.Wait(), removeMap(pid) }()
		account, _ := bufio.NewReader(output).ReadString('\n')
		threads := s.threads(fmt.Sprint(pid))
		for tries := 0; tries < 50 && !strings.Contains(fmt.Sprint(threads), "getchar"); tries++ {
			time.Sleep(100 * time.Millisecond)
			threads = s.threads(fmt.Sprint(pid))
		}
		expectDartsAccount(s.t, threads, account, mode)

		s.Run(fmt.Sprintf("gdb -q -batch -readnever -p %d -ex 'gcore dumped' >/dev/null 2>&1", pid))
		expectDartsAccount(s.t, s.threads("dumped"), account, mode)
	})
}

// expectTrueSteps allows for instructions at which a walk ends early.
func (s scene) expectTrueSteps(script string, mostShort int) {
	s.t.Helper()
	var r struct{ PCs, Right, Short int }
	if s.decode(script+" || true", &r); r.PCs < 1000 || r.Right+r.Short != r.PCs || r.Short > mostShort {
		s.t.Errorf("the stack is right at %d of %d instructions, and short at %d", r.Right, r.PCs, r.Short)
	}
}

func TestEveryStepOfDartHasTheTrueStack(t *testing.T) {
	forEachDart(t, "stepped", func(s scene, _ testprog.DartMode, command string) {
		for _, rounds := range []string{"3", "30000"} {
			// Those that are short jump into, or out of, a function that suspends.
			s.expectTrueSteps("LD_PRELOAD=./spin.so timeout 120 unspool check --json --from stepped --max-steps 9000 -- "+strings.Replace(command, "sdk/dart ", "sdk/dartvm ", 1)+rounds, 5)
		}
	})
}

func TestDartSass(t *testing.T) {
	const inSass = "...;stub InvokeDartCode;...;compileStylesheet;...;_EvaluateVisitor.visitStylesheet;..."
	for i, architecture := range []string{"x64", "arm64", "arm"} {
		t.Run(architecture, func(t *testing.T) {
			target, sass, sysroot := testprog.Targets[i], testprog.Sass(architecture), ""
			rounds := 1500
			if i > 0 {
				rounds, sysroot = 300, " --sysroot "+target.Sysroot()
			}
			s := newScene(t, fmt.Sprintf("sed s/ROUNDS/%d/ dart/work.scss >work.scss; echo '@debug 1; @while true {}' >endless.scss", rounds))
			s.must("timeout 200 unspool record" + sysroot + " -- " + sass + "work.scss")
			if all := s.folded(""); all.Count(inSass) < enough || testprog.CountUnnamed(testprog.AsFromNode(all.Stacks)) > all.Count("*;...")/5 {
				t.Errorf("too few stacks are complete and named:\n%v", all)
			}
			s.expectTrueSteps("unspool check --json --from Dart_Invoke --max-steps 7000"+sysroot+" -- "+sass+"--version", 0)
			if i == 0 {
				return
			}
			// The directory keeps the kernel from dumping qemu too.
			s.Run(fmt.Sprintf(`mkdir core; ulimit -c unlimited; touch said; %s -L %s %s endless.scss 2>said &
				until [ -s said ]; do sleep 0.1; done; sleep 0.3; kill -ABRT $!; wait $! || mv qemu_*.core dumped`, gdbstub.Emulator(target.Arch), target.Sysroot(), sass))
			if threads := s.threads("dumped" + sysroot); !slices.ContainsFunc(threads, func(t threadJSON) bool { return testprog.Pattern("root;" + inSass).MatchString(t.String()) }) {
				t.Errorf("no thread of the core is in Sass: %v", threads)
			}
		})
	}
}

func TestAnUnknownDartKeepsItsStack(t *testing.T) {
	s := newScene(t, testprog.BuildDart()+testprog.DartExe.Build("known")+`sed 's/3\(\.[0-9.]* (stable)\)/9\1/' known.exe >future; chmod +x future`)
	r := s.must("unspool record -- sh -c './future qsort 500; ./future qsort 500'")
	if len(regexp.MustCompile(`Dart 9\.[0-9.]+ is not supported`).FindAllString(r.stderr, -1)) != 1 {
		t.Errorf("it does not say once what is lost:\n%s", r.stderr)
	}
	s.folded("").expect("...;compare;leaf", "*;clone3;...;sortNumbers;...;qsort_r;...;[anon]*;_FfiCallbackcompare;compare;leaf")
}

func TestADamagedDartExecutableIsStillRead(t *testing.T) {
	s := newScene(t, "gcc -O2 -g chain.c -o chain")
	for _, offset := range []string{"\x00\x00\x00\x00\x00\x00\x00\x00", "\x01\x00\x00\x00\x00\x00\x00\x00", "\xff\xff\xff\xff\xff\xff\xff\xff"} {
		s.Write("marked", append(s.Read("chain"), offset+"\xdc\xdc\xf6\xf6\x00\x00\x00\x00"...))
		expectText(t, s.Run("unspool symbolize -e marked 0x$(nm chain | awk '$3 == \"main\" { print $1 }') 2>&1"), "main", "what is appended to it has no names")
	}
}
