//go:build linux && amd64

package e2e

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/profile"
)

// forEachNode runs a test in a scene where $PWD/js is one version.
func forEachNode(t *testing.T, name string, test func(s scene)) {
	versions := []string{"24"}
	if testprog.Full() {
		versions = []string{"18", "20", "22", "24", "26"}
	}
	for _, version := range versions {
		t.Run(strings.TrimSuffix(version+"/"+name, "/"), func(t *testing.T) {
			test(newScene(t, buildDeny+testprog.BuildNode("gcc")+"ln -s "+testprog.Node(version)+" js"))
		})
	}
}

// known returns those of some flags that the scene's version has.
func (s scene) known(flags string) string {
	return s.Run("for flag in " + flags + "; do if ./js $flag -e '' 2>/dev/null; then echo -n $flag' '; fi; done")
}

// expectShape leaves the exact shares to the benchmark.
func (s scene) expectShape(shape testprog.Shape) {
	s.t.Helper()
	if score := shape.Score(s.folded("").Stacks); score.AtEnd < enough || score.Right < score.All*9/10 {
		s.t.Errorf("%d of %d samples are right, and %d have the whole chain. The others are:\n%v", score.Right, score.All, score.AtEnd, score.Others)
	}
}

func TestNodeHasItsKnownChains(t *testing.T) {
	for _, shape := range []testprog.Shape{testprog.Inlined, testprog.Sorting, testprog.Powers, testprog.Deoptimized, testprog.Matching, testprog.Wasm} {
		for _, u := range users[:2] {
			forEachNode(t, shape.Name+"/"+u.name, func(s scene) {
				s.as(u, "unspool record -- ./js known.js "+shape.Name+" 1000")
				s.expectShape(shape)
			})
		}
	}
}

func TestNodeInEachTier(t *testing.T) {
	for tier, flags := range map[string]string{"interpreted": "--jitless", "baseline": "--always-sparkplug --no-opt --no-maglev", "maglev": "--maglev --no-turbofan", "turbofan": "--no-maglev"} {
		forEachNode(t, tier, func(s scene) {
			if tier == "maglev" && s.Run("./js -p 'parseInt(process.versions.node) < 24'") == "true\n" {
				s.t.Skip("this build has no Maglev")
			}
			s.as(users[0], "unspool record -- ./js "+s.known(flags)+" known.js qsort 1000")
			s.expectShape(testprog.Sorting)
			if p := s.profile(); !slices.ContainsFunc(p.Locations[1:], func(l profile.Location) bool {
				f := l.Frames[0]
				return p.Code[l.Code].Tier == tier && p.Functions[f.Function].Symbol == "leaf" && f.File == s.File("known.js") && f.Line == 17
			}) {
				s.t.Errorf("no sample has line 17 of leaf in the tier %s", tier)
			}
		})
	}
}

func TestNodeInOtherSettings(t *testing.T) {
	for name, command := range map[string]string{
		"a worker":             "unspool record -- ./js known.js worker qsort 1000",
		"perf denied":          "./deny unspool record -- ./js known.js qsort 1000",
		"the perf sampler":     "unspool record --sampler perf -- ./js known.js qsort 3000",
		"copied interpreters":  "unspool record -- ./js --interpreted-frames-native-stack known.js qsort 1000",
		"a child of a script":  "unspool record -- sh -c './js known.js qsort 1000; true'",
		"one that was running": "./js known.js qsort 2500 & sleep 0.5; unspool record --pid $! --duration 1500ms; wait",
	} {
		forEachNode(t, name, func(s scene) {
			s.must(command)
			s.expectShape(testprog.Sorting)
		})
	}
}

func TestReusedAddressesGetNoWrongName(t *testing.T) {
	for name, command := range testprog.Churns {
		for _, sampler := range []string{"bpf", "ptrace", "perf"} {
			forEachNode(t, name+"/"+sampler, func(s scene) {
				s.as(users[0], "unspool record --sampler "+sampler+" -- ./js "+command+" 1500")
				if named, unknown, wrong := testprog.ScoreChurn(s.folded("").Stacks); named < enough || len(wrong) > 0 {
					s.t.Errorf("%d samples are named and %d not, and these are wrong:\n%v", named, unknown, wrong)
				}
			})
		}
	}
}

func TestVersionsOfAFunctionAddUpAndKeepTheirBytes(t *testing.T) {
	forEachNode(t, "", func(s scene) {
		s.as(users[0], "unspool record -- ./js "+s.known("--no-turbo-inlining --no-maglev")+" known.js deopt 1500")
		var r struct {
			Functions []struct {
				Function string
				Self     int
				Tiers    map[string]int
			}
		}
		s.decode("unspool report --json --top 0", &r)
		found := 0
		for _, f := range r.Functions {
			if f.Function == "leaf" {
				if found++; f.Tiers["turbofan"] < enough || f.Tiers["turbofan"]+f.Tiers["baseline"]+f.Tiers["interpreted"] < f.Self*9/10 {
					s.t.Errorf("leaf has %d samples, and the tiers %v", f.Self, f.Tiers)
				}
			}
		}
		expectText(s.t, s.Run("unspool report"), "leaf (turbofan")

		// Each is collected within 30 ms.
		s.as(users[0], "unspool record -- ./js "+testprog.Churns["code"]+" 1500")
		p, dead := s.profile(), 0
		for _, code := range p.Code {
			if strings.HasPrefix(p.Functions[code.Function].Symbol, "callee_") && code.End > code.Start {
				if dead++; len(code.Bytes) != int(code.End-code.Start) || !slices.Contains(code.Bytes, 0xc3) && code.Tier != "baseline" {
					s.t.Errorf("%s has %d bytes of %d, or no return", p.Functions[code.Function].Symbol, len(code.Bytes), code.End-code.Start)
				}
			}
		}
		if found != 1 || dead < enough {
			s.t.Errorf("there are %d functions called leaf, and %d pieces of dead code", found, dead)
		}
	})
}

func TestAFastCallWithNoTablesBelongsToItsCaller(t *testing.T) {
	const record = "gcc -O2 -shared -fPIC fastcall.c -o fastcall.so -ldl; unspool record -- env LD_PRELOAD=./fastcall.so ANCHOR=%s ./js known.js move 1000"
	for _, u := range users[:2] {
		forEachNode(t, u.name, func(s scene) {
			s.as(u, fmt.Sprintf(record, "sound"))
			stacks := s.folded("")
			if all, right := stacks.Count("...;lost"), stacks.Count("*;_start;...;drive_[j];...;moves_[*];*TypedArrayPrototypeSet;lost"); right < enough || right < all*9/10 {
				s.t.Errorf("%d of %d samples in lost have their caller:\n%v", right, all, stacks)
			}
			for _, anchor := range []string{"stale", "moved"} {
				s.as(u, fmt.Sprintf(record, anchor))
				s.folded("").expect("...;lost", "*;[incomplete: *];lost")
			}
		})
	}
}

// expectOwnAccount compares the JavaScript frames of stopped.js with what V8 says they are.
func expectOwnAccount(t *testing.T, thread threadJSON, account string) {
	t.Helper()
	expectThread(t, thread, "root;*start;...;main;first*;second*;...;sort_numbers;...;compare_by_callback;...;compare*;third*;last;...")
	var frames []string
	for _, f := range thread.Frames {
		if strings.HasSuffix(f.File, "/stopped.js") {
			frames = append(frames, fmt.Sprint(f.Function, ":", f.Line))
		}
	}
	if want := strings.Fields(account); len(want) != 5 || len(frames) < 6 || !slices.Equal(frames[1:6], want) {
		t.Errorf("the frames are %v, and V8 says %v", frames, want)
	}
	if !slices.ContainsFunc(thread.Frames, func(f frameJSON) bool { return strings.HasPrefix(f.File, "node:") && f.Line > 1 }) {
		t.Errorf("Node's own modules have no lines: %v", thread.Frames)
	}
}

func TestTheStackOfNodeIsWhatV8SaysItIs(t *testing.T) {
	for name, arguments := range map[string]string{"cold": "stopped.js %s 0", "baseline": "--always-sparkplug stopped.js %s 0", "hot": "stopped.js %s 3000"} {
		forEachNode(t, name, func(s scene) {
			cmd := s.Command("exec ./js " + fmt.Sprintf(arguments, "wait"))
			input, _ := cmd.StdinPipe()
			output, _ := cmd.StdoutPipe()
			if err := cmd.Start(); err != nil {
				s.t.Fatal(err)
			}
			defer func() { _, _ = input.Close(), cmd.Wait() }()
			account, _ := bufio.NewReader(output).ReadString('\n')
			time.Sleep(100 * time.Millisecond)
			expectOwnAccount(s.t, s.threads(fmt.Sprint(cmd.Process.Pid))[0], account)

			s.dump(testprog.Targets[0], "./js "+fmt.Sprintf(arguments, "abort")+" >account")
			expectOwnAccount(s.t, s.threads("dumped")[0], string(s.Read("account")))
		})
	}
}

func TestEveryStepOfJavaScriptHasTheTrueStack(t *testing.T) {
	for _, flags := range []string{"--jitless", "--no-opt --no-maglev", "--no-turbofan", "--no-maglev"} {
		forEachNode(t, flags, func(s scene) {
			var r struct{ PCs, Right int }
			s.decode("unspool check --json --from napi_call_function --max-steps 12000 -- ./js --no-concurrent-recompilation "+s.known(flags)+" stepped.js || true", &r)
			if r.PCs < 1000 || r.Right != r.PCs {
				s.t.Errorf("the stack is right at %d of %d instructions", r.Right, r.PCs)
			}
		})
	}
}

func TestForeignNode(t *testing.T) {
	for _, target := range []testprog.Target{testprog.Targets[1], testprog.Targets[2], testprog.Targets[4]} {
		t.Run(target.Name, func(t *testing.T) {
			s := newScene(t, testprog.BuildNode(target.GCC()))
			root, node := testprog.Package(target.Debian), testprog.Package(target.Debian, "usr", "bin", "node")
			s.must("unspool record --sysroot " + root + " -- " + node + " known.js qsort 5000")
			s.expectShape(testprog.Sorting)

			s.dumpIn(target, root, node+" stopped.js abort 300 >account")
			expectOwnAccount(t, s.threads("dumped --sysroot " + root + " --exe " + node)[0], string(s.Read("account")))
		})
	}
}

func TestBothEntryFramesOfArm(t *testing.T) {
	for _, target := range testprog.Targets[1:4] {
		for _, flags := range []string{"", "-DMARKED"} {
			t.Run(target.Name+flags, func(t *testing.T) {
				s := newScene(t, target.GCC()+" -O2 -rdynamic node/entry.c -o entry "+flags)
				s.dump(target, "./entry")
				thread := s.threads("dumped --regs --sysroot " + target.Sysroot())[0]
				expectThread(t, thread, "root;_start;*;*;main;enter;Builtins_JSEntry;Builtins_JSEntryTrampoline;leave;...")
				at := slices.IndexFunc(thread.Frames, func(f frameJSON) bool { return f.Function == "enter" })
				if registers := thread.Frames[max(at, 0)].Registers; registers["x19"].Value != "0x5eed" && registers["r4"].Value != "0x5eed" {
					t.Errorf("enter has the registers %v", registers)
				}
			})
		}
	}
}

func TestAnUnknownV8KeepsItsNativeStack(t *testing.T) {
	s := newScene(t, "gcc -O2 -rdynamic -DMINOR=99 node/entry.c -o entry")
	s.dump(testprog.Targets[0], "./entry")
	expectThread(t, s.threads("dumped")[0], "root;_start;*;*;main;enter;leave;...")
	const complaint = "V8 10.99 is not supported"
	for _, command := range []string{"unspool stack dumped 2>&1", "unspool record -- sh -c './entry; ./entry; true' 2>&1"} {
		if out := s.Run(command); strings.Count(out, complaint) != 1 {
			t.Errorf("%s does not say once that %s:\n%s", command, complaint, out)
		}
	}
}
