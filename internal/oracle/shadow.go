//go:build linux

package oracle

import (
	"os/exec"
	"slices"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/check"
	"github.com/unspool/unspool/internal/testprog"
)

// Forms are the files that Shadow makes of one program, whose code is the same:
// with CFI, as the compiler builds it by default, and with no tables or symbols.
var Forms = [3]string{"with-cfi", "default", "stripped"}

// A Shadowed is how unspool fared at every instruction of one form.
type Shadowed struct {
	check.Score
	// Faults are those of unspool's own walks.
	Faults []check.Fault
}

// Shadow builds a static program, and single-steps it once from its first
// instruction. It also shows each step to watch, unless that is nil.
func Shadow(d *testprog.Dir, target testprog.Target, build string, watch func(*check.Step)) (results [len(Forms)]Shadowed, err error) {
	// Debug information adds CFI, and changes no code.
	d.Run(build + ` -w -g -static -o with-cfi
		` + target.Triple + `-objcopy --strip-debug with-cfi default
		` + target.Triple + `-objcopy --strip-all -R .eh_frame -R .eh_frame_hdr -R .ARM.exidx -R .ARM.extab -R .pdr with-cfi stripped`)
	cmd := exec.Command(d.File(Forms[0]))
	cmd.Env = []string{} // which the C library would take 20,000 instructions to read
	session, err := check.Start(cmd, "")
	if err != nil {
		return results, err
	}
	defer session.Close()
	var judges []*check.Judge
	for _, form := range Forms {
		im, err := image.Open(d.File(form))
		if err != nil {
			return results, err
		}
		defer im.Close()
		judges = append(judges, check.NewJudge(session.Arch, session.CodeOf(im)))
	}
	const mostSteps = 300_000
	err = session.Run(func(s *check.Step) bool {
		for _, judge := range judges {
			judge.Visit(s)
		}
		if watch != nil {
			watch(s)
		}
		return judges[0].Steps < mostSteps
	})
	for i, judge := range judges {
		results[i] = Shadowed{judge.Score(), slices.DeleteFunc(judge.Faults(check.Scope{}), func(f check.Fault) bool {
			return f.Kind != check.WrongWalk && f.Kind != check.ShortWalk
		})}
	}
	return results, err
}
