//go:build linux && amd64

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/unspool/unspool/internal/format/perfmap"
	"github.com/unspool/unspool/internal/testprog"
)

const (
	buildMiniJIT = "gcc -O2 -g minijit.c -o minijit;"
	toMiniJIT    = "START;main;run;"
)

// newJITScene removes the perf map of the process that writes its pid to the file "pid".
func newJITScene(t *testing.T, build string) scene {
	t.Helper()
	s := newScene(t, build)
	t.Cleanup(func() {
		text, _ := os.ReadFile(s.File("pid"))
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			_ = os.Remove(perfmap.Path(pid))
		}
	})
	return s
}

func (s scene) notes(flags string) string { return strings.Join(s.report(flags).Notes, "\n") }

// expectMiniJIT checks that no sample in work_K has another caller than jit_K, that
// no complete one has lost a frame, and that some percentage is named and complete.
func (s stacks) expectMiniJIT(percent int) {
	s.t.Helper()
	right := 0
	for k := range 3 {
		work := fmt.Sprint("work_", k)
		whole := s.Count(fmt.Sprint(toMiniJIT, "jit_", k, "_[j];", work))
		if s.Count("...;jit_*;"+work) != s.Count(fmt.Sprint("...;jit_", k, "_[j];", work)) ||
			s.Count("*;_start;...;"+work) != whole+s.Count(toMiniJIT+"[*]+0x*;"+work) {
			s.t.Errorf("some samples in %s have a wrong stack:\n%v", work, s)
		}
		right += whole
	}
	if all := s.Count("...;work_*"); all < enough || right*100 < all*percent {
		s.t.Errorf("%d of %d samples are named and complete, which is under %d%%:\n%v", right, all, percent, s)
	}
}

var protocols = []string{"map", "dump", "gdb"}

func TestEveryProtocolServesEverySampler(t *testing.T) {
	for _, u := range users {
		for _, protocol := range protocols {
			t.Run(u.name+"/"+protocol, func(t *testing.T) {
				s := newJITScene(t, buildDeny+buildMiniJIT)
				s.as(u, "unspool record -- ./minijit steady 900 "+protocol)
				stacks := s.folded("")
				stacks.expectMiniJIT(80)
				stacks.expect("...;jit_*", toMiniJIT+"jit_*_[j]")
			})
		}
	}
}

// What cannot be told apart has no name, so the shares are those of a busy machine.
func TestAJITAddressHasSeveralNames(t *testing.T) {
	for arguments, percent := range map[string]int{
		"churn 900 dump": 95, "move 900 dump": 95, "churn 900 map": 25, "churn 900 gdb": 25, "churn 900 dump cycles": 25,
		"churn 900 dump buffered": 25, "churn 900 dump lazy": 25, "churn 900 dump killed": 0,
		"churn 900 map buffered": 0, "churn 900 map lazy": 0, "churn 900 map killed": 0,
	} {
		t.Run(arguments, func(t *testing.T) {
			s := newJITScene(t, buildMiniJIT)
			if s.record("./minijit " + arguments).expectMiniJIT(percent); percent == 0 {
				expectText(t, s.notes(""), "its address was reused")
			}
		})
	}
}

func TestAnnouncementsThatComeAtExitStillGiveNames(t *testing.T) {
	for _, protocol := range []string{"map", "dump"} {
		t.Run(protocol, func(t *testing.T) {
			newJITScene(t, buildMiniJIT).record("./minijit steady 900 buffered " + protocol).expectMiniJIT(70)
		})
	}
}

func TestDeadJITCodeKeepsItsBytesAndAddsUp(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(protocol, func(t *testing.T) {
			s := newJITScene(t, buildMiniJIT)
			s.record("./minijit churn 900 " + protocol)
			if found := s.report("").named("jit_1"); len(found) != 1 {
				t.Errorf("jit_1 is %d functions", len(found))
			}
			p, versions := s.profile(), 0
			for _, code := range p.Code {
				// The fifth byte is the size of the frame.
				if p.Functions[code.Function].Symbol == "jit_1" && code.Bytes != nil {
					if versions++; !bytes.HasPrefix(code.Bytes, []byte{0x55, 0x48, 0x83, 0xec, 32}) || len(code.Bytes) != int(code.End-code.Start) {
						t.Errorf("jit_1 has the bytes %x", code.Bytes)
					}
				}
			}
			if versions == 0 {
				t.Error("no version of jit_1 has bytes")
			}
		})
	}
}

func TestANewlineInsideAPerfMapName(t *testing.T) {
	s := newJITScene(t, buildMiniJIT)
	s.record("./minijit steady 600 map hostile").expectMiniJIT(80)
	expectText(t, s.notes(""), "first newline", "ends within a line")
}

func TestAJitdumpWith175000Functions(t *testing.T) {
	s := newJITScene(t, buildMiniJIT+withStacks+"-k mono ./minijit many 300 dump")
	cmd := s.Command("exec unspool export perf.data --format folded")
	s.parseFolded(s.finish(cmd).stdout).expectMiniJIT(100)
	if used := cmd.ProcessState.UserTime(); used.Seconds() > 1.5 {
		t.Errorf("it took %v", used)
	}
}

func TestADamagedAnnouncementKeepsTheNativeStack(t *testing.T) {
	for protocol, note := range map[string]string{"dump": "it is damaged", "map": "were skipped", "gdb": "damaged or too long"} {
		t.Run(protocol, func(t *testing.T) {
			s := newJITScene(t, buildMiniJIT)
			stacks := s.record("./minijit steady 600 damaged " + protocol)
			stacks.expectMiniJIT(15)
			if notes := s.notes(""); strings.Count(notes, note) != 1 || stacks.Count(toMiniJIT+"*;work_1") < enough {
				t.Errorf("the notes are %q, and the stacks\n%v", notes, stacks)
			}
		})
	}
}

func TestAPerfMapThatIsNotTheProcesssOwnIsNotUsed(t *testing.T) {
	const impostor = `echo "10000 7fffffff0000 impostor" >`
	for plant, note := range map[string]string{
		impostor + "$map; touch -d yesterday $map": "older than the process",
		impostor + "$map; chown 1234 $map":         "another user",
		impostor + "other; ln -s $PWD/other $map":  "not a regular file",
		"mkfifo $map": "not a regular file",
	} {
		t.Run(note, func(t *testing.T) {
			s := newJITScene(t, buildMiniJIT)
			s.as(users[0], `unspool record -- sh -c 'map=/tmp/perf-$$.map; `+plant+`; exec ./minijit steady 200'`)
			s.folded("").expect("...;work_*", "...;[anon]+0x*;work_*")
			expectText(t, s.notes(""), note)
		})
	}
}

func TestAJITInAContainer(t *testing.T) {
	for _, protocol := range []string{"map", "dump"} {
		t.Run(protocol, func(t *testing.T) {
			s := newScene(t, buildMiniJIT+"mkdir private")
			s.as(users[0], `unspool record -- unshare --mount --pid --fork sh -c '
				mount --bind private /tmp; cp minijit /tmp; cd /tmp; exec ./minijit steady 600 `+protocol+"'")
			s.folded("").expectMiniJIT(80)
		})
	}
}

func TestAJITThatIsRunningAlready(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(protocol, func(t *testing.T) {
			s := newJITScene(t, buildMiniJIT)
			s.start(`sh -c 'echo $$; exec ./minijit churn 60000 ` + protocol + "'")
			s.must("sleep 0.3; unspool record --duration 700ms --pid $(cat pid)")
			s.folded("").expectMiniJIT(25)
		})
	}
}

func TestTheStackOfAJIT(t *testing.T) {
	for arguments, method := range map[string]string{"map": "instructions", "dump": "instructions", "dump tables": "cfi", "gdb": "cfi"} {
		expect := func(s scene, target string) {
			thread := s.threads(target)[0]
			expectThread(s.t, thread, "root;_start;*;*;main;run;jit_0;work_0;...")
			for i, f := range thread.Frames {
				if f.Function == "jit_0" && (thread.Frames[i+1].Method != method || strings.HasPrefix(arguments, "dump") && (f.File != "mini.src" || f.Line != 2)) {
					s.t.Errorf("got %+v", thread.Frames[i:i+2])
				}
			}
		}
		t.Run(arguments+"/pid", func(t *testing.T) {
			s := newJITScene(t, buildMiniJIT)
			_, pid, _ := s.start("./minijit stay 0 " + arguments)
			expect(s, strconv.Itoa(pid))
		})
		t.Run(arguments+"/core", func(t *testing.T) {
			s := newJITScene(t, buildMiniJIT)
			s.dump(testprog.Targets[0], "./minijit crash 0 "+arguments)
			expect(s, "dumped")
		})
	}
}

func TestCheckingAJIT(t *testing.T) {
	for _, arguments := range []string{"map", "dump", "dump tables", "gdb", "dump tables wrong", "gdb wrong"} {
		t.Run(arguments, func(t *testing.T) {
			r := newJITScene(t, buildMiniJIT).checked("--from run -- ./minijit brief 0 " + arguments)
			var blamed []string
			for _, fault := range r.Faults {
				if fault.Kind == "wrong-cfi" || !strings.HasSuffix(arguments, "wrong") {
					blamed = append(blamed, fault.Function)
				}
			}
			if slices.Sort(blamed); !strings.HasSuffix(arguments, "wrong") {
				if blamed != nil || r.PCs < 30 || r.RegistersRight != r.PCs {
					t.Errorf("got %+v", r)
				}
			} else if !slices.Equal(blamed, []string{"jit_0", "jit_1"}) {
				t.Errorf("got %+v", r)
			}
		})
	}
}

func TestPerfDataOfAJIT(t *testing.T) {
	for _, c := range []struct {
		name, script string
		percent      int
		note         string
	}{
		{"monotonic", "-k mono ./minijit churn 600 dump", 100, ""},
		{"moves", "-k mono ./minijit move 600 dump tables", 100, ""},
		{"another clock", "./minijit steady 300 dump", 100, "-k mono"},
		{"another clock and reuse", "./minijit churn 300 dump", 0, "-k mono"},
		{"a map and reuse", "./minijit churn 300 map", 0, "reused"},
		{"injected", `-k mono -o raw.data ./minijit churn 600 dump; perf --buildid-dir "$PERF_BUILDID_DIR" inject --jit -i raw.data -o perf.data; rm jit-*.dump`, 100, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newJITScene(t, buildMiniJIT+withStacks+c.script)
			s.folded("perf.data").expectMiniJIT(c.percent)
			expectText(t, s.notes("perf.data"), c.note)
		})
	}
}

func TestPerfDataOfNode(t *testing.T) {
	for name, flags := range map[string]string{
		"jitdump and stacks": "--call-graph dwarf -k mono $NODE --perf-prof", "jitdump and chains": "-g -k mono $NODE --perf-prof",
		"map and stacks": "--call-graph dwarf $NODE --perf-basic-prof", "map and chains": "-g $NODE --perf-basic-prof",
	} {
		t.Run(name, func(t *testing.T) {
			s := newJITScene(t, perfRecord+flags+" --interpreted-frames-native-stack announced.js >pid; unspool export perf.data --format unspool -o profile.unspool")
			stacks := s.folded("")
			right := stacks.Count("...;node::Start*;...;(anonymous announced.js:1)_[j];outer_[j];inner_[j]")
			if all := stacks.Count("...;inner_[j]"); all < enough || right < all*9/10 {
				t.Errorf("%d of %d have the whole chain:\n%v", right, all, stacks)
			}
			p, tiers := s.profile(), map[string]bool{}
			for _, loc := range p.Locations[1:] {
				if f := p.Functions[loc.Frames[0].Function]; f.Symbol == "inner" {
					tiers[p.Code[loc.Code].Tier] = true
					if line := loc.Frames[0].Line; f.File != s.File("announced.js") || f.Line != 5 || line != 0 && (line < 5 || line > 9) {
						t.Errorf("%+v is at %+v", f, loc.Frames)
					}
				}
			}
			if !tiers["turbofan"] || len(s.report("").named("inner")) != 1 {
				t.Errorf("inner has the tiers %v, and is %+v", tiers, s.report("").named("inner"))
			}
		})
	}
}

func TestPerfDataOfCodeThatNodeCollects(t *testing.T) {
	for flag, unnamed := range map[string]int{"--perf-prof": 0, "--perf-basic-prof": 100} {
		t.Run(flag, func(t *testing.T) {
			s := newJITScene(t, withStacks+"-k mono $NODE --expose-gc --interpreted-frames-native-stack "+flag+" collected.js >pid")
			stacks := s.folded("perf.data")
			for callee, other := range map[string]string{"pow": "atan2", "atan2": "pow"} {
				in := func(caller string) int { return stacks.Count("...;" + caller + ";...;*ieee754*" + callee + "*;...") }
				all := in("(anonymous collected.js:1)_[j]")
				if all < enough || in(other+"_*_[j]") > 0 || in(callee+"_*_[j]")*100 < all*(100-unnamed) {
					t.Errorf("of %d samples in %s, %d have the right caller:\n%v", all, callee, in(callee+"_*_[j]"), stacks)
				}
			}
		})
	}
}

func TestLLVMsJITs(t *testing.T) {
	const build, chain = "clang-19 -O2 -g -S -emit-llvm chain.c;", "START;main;...;main_[j];outer_[j];middle_[i];inner_[j];leaf_[i]"
	for _, kind := range []string{"mcjit", "orc"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t, build)
			s.must("JITDUMPDIR=$PWD unspool record -- lli-19 --jit-kind=" + kind + " chain.ll")
			s.folded("").expect("...;inner_[j];leaf_[i]", chain)
		})
	}
	t.Run("jitdump", func(t *testing.T) {
		s := newScene(t, build+"JITDUMPDIR=$PWD "+withStacks+"-k mono lli-19 --jit-kind=mcjit chain.ll; unspool export perf.data --format unspool -o profile.unspool")
		s.folded("").expectChain(regexp.MustCompile(`;\w+_\[i\]`).ReplaceAllString(chain, ""))
		p, source := s.profile(), strings.Split(string(s.Read("chain.c")), "\n")
		for _, loc := range p.Locations[1:] {
			if f := loc.Frames[0]; p.Functions[f.Function].Symbol == "outer" && loc.PC.Returning && (f.Line == 0 || !strings.Contains(source[f.Line-1], "inner(")) {
				t.Errorf("the call of inner is at %+v", f)
			}
		}
	})
}
