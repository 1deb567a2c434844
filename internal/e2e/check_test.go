//go:build linux && amd64

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/unspool/unspool/internal/check"
	"github.com/unspool/unspool/internal/oracle"
	"github.com/unspool/unspool/internal/testprog"
)

type checkJSON struct {
	status int
	Steps  int
	check.Score
	Faults []struct{ Kind, Function, Problem string }
}

func (s scene) checked(arguments string) checkJSON {
	s.t.Helper()
	r := s.try("GODEBUG=asyncpreemptoff=1 unspool check --json " + arguments)
	result := checkJSON{status: r.status}
	if err := json.Unmarshal([]byte(r.stdout), &result); err != nil {
		s.t.Fatalf("%v: %+v", err, r)
	}
	return result
}

func TestRightAtEveryInstruction(t *testing.T) {
	for _, target := range testprog.Targets {
		builds := []string{target.GCC() + " -O2", target.Clang() + " -Os"}
		if testprog.Full() {
			builds = append(builds, target.GCC()+" -O0", target.GCC()+" -Os", target.Clang()+" -O0", target.Clang()+" -O2")
		}
		for _, build := range builds {
			t.Run(build, func(t *testing.T) {
				forms, err := oracle.Shadow(newScene(t, "").Dir, target, build+" shapes.c", nil)
				if err != nil {
					t.Fatal(err)
				}
				described, usual, stripped := forms[0], forms[1], forms[2]
				if described.Described < 300 || described.DescribedRight != described.Described {
					t.Errorf("with CFI: %+v", described)
				}
				if usual.PCs < 2000 || usual.RegistersRight < usual.PCs*995/1000 || usual.FalselyComplete > usual.PCs/1000 {
					t.Errorf("by default: %+v", usual)
				}
				if stripped.RegistersRight < stripped.PCs*99/100 || stripped.FalselyComplete > stripped.PCs/1000 {
					t.Errorf("stripped: %+v", stripped)
				}
			})
		}
	}
}

// Each call goes through a stub and the dynamic linker's lazy binder.
func TestRightThroughDynamicLinking(t *testing.T) {
	for _, target := range testprog.Targets {
		t.Run(target.Name, func(t *testing.T) {
			s := newScene(t, target.GCC()+" -O2 -w -Wl,-z,lazy shapes.c -o shapes")
			r := s.checked("--all-modules --from main --sysroot " + target.Sysroot() + " -- ./shapes")
			if r.PCs < 1000 || r.Right < r.PCs*995/1000 || r.FalselyComplete > r.PCs/1000 {
				t.Errorf("%+v", r.Score)
				for _, f := range r.Faults {
					if f.Kind == string(check.WrongWalk) || f.Kind == string(check.ShortWalk) {
						t.Log(f)
					}
				}
			}
		})
	}
}

func TestCheckFindsPlantedFaults(t *testing.T) {
	for _, target := range testprog.Targets[:2] {
		for macro, want := range map[string]string{"NONE": "", "WRONG_CFA": "wrong-cfi", "WRONG_REGISTER": "wrong-cfi", "NO_CFI": "missing-cfi", "BROKEN_CHAIN": "frame-pointer"} {
			t.Run(target.Name+macro, func(t *testing.T) {
				s := newScene(t, fmt.Sprintf("%s -O2 -fno-omit-frame-pointer -D%s planted.c -o planted", target.GCC(), macro))
				r := s.checked("--from main --sysroot " + target.Sysroot() + " -- ./planted")
				var kinds []string
				for _, f := range r.Faults {
					if kinds = append(kinds, f.Kind); f.Function != "suspect" {
						t.Errorf("%+v is no fault", f)
					}
				}
				if want == "" && (r.status != 0 || kinds != nil) || want != "" && (r.status != 1 || !slices.Contains(kinds, want)) {
					t.Errorf("got %+v", r)
				}
			})
		}
	}
}

func TestCheckOfAWholeProgram(t *testing.T) {
	s := newScene(t, "gcc -O2 -DNONE planted.c -o planted; "+testprog.Targets[1].GCC()+" -O2 planted.c -o foreign")
	expectText(t, s.must("env -i $(which unspool) check -- ./planted").stdout, "0 faults")
	if r := s.checked("--max-steps 500 -- ./planted"); r.Steps != 500 || r.Right != r.PCs {
		t.Errorf("got %+v", r)
	}
	expectText(t, s.try("unspool check --frame-pointers --from main -- ./planted").stdout, "frame-pointer: run (planted)")
	expectText(t, s.must("unspool check --from qsort -- ./planted || true").stderr, "never called qsort")
	expectText(t, s.try("unspool check --from nothing -- ./planted").stderr, `function "nothing"`)
	expectText(t, s.try("unspool check -- ./foreign").stderr, "pass --sysroot")
	expectText(t, s.try("PATH=/nowhere $(which unspool) check -- ./foreign").stderr, "install qemu-user")
}
