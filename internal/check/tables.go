package check

import (
	"cmp"

	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// A tableJudge takes one step by a binary's own tables, as other unwinders do.
type tableJudge struct {
	*Judge
	walker *unwind.Walker
}

// Epoch, Lookup and FollowsCall make it the Code of that step.
func (t *tableJudge) Epoch() unwind.Epoch      { return t.code.Epoch() }
func (*tableJudge) FollowsCall(unwind.PC) bool { return true }

func (t *tableJudge) Lookup(pc unwind.PC) (unwind.Site, *unwind.Rule) {
	if place := t.code.Locate(pc); place.Module != nil && place.Module.Image() != nil {
		return 0, place.Module.Image().TableRule(place.PC)
	} else if place.Module != nil && t.code.Runtimes != nil {
		return 0, vm.Varies
	}
	return 0, noTable
}

// noTable lets a caller be compared, whatever it is.
var noTable = &unwind.Rule{End: unwind.NoBinary}

// Identify gives generated code the table that its JIT has announced, if any.
func (t *tableJudge) Identify(walk *unwind.Transition) {
	if walk.Rule = t.code.Ask(walk.Frame.PC, walk).Rule; walk.Rule == nil || walk.Rule.Method != unwind.ByCFI {
		walk.Rule = noTable
	}
}

func (t *tableJudge) visit(s *Step) {
	if len(s.Callers) == 0 {
		return
	}
	depth, first := len(s.Callers)-1, true
	failure := finding{pc: s.PC, blamed: s.Position(t.arch), kind: WrongCFI, verdict: undescribed, reg: noRegister}
	t.alreadyWrong = 0
	var problem string
	stop := t.walker.Frames(&s.Snapshot, t, func(f *unwind.Frame) bool {
		if first {
			first = false
			return true
		}
		problem = t.compare(f, s, depth, failure)
		return false
	})
	switch stop {
	case unwind.NoBinary, unwind.StackSwitch:
		return
	case unwind.Unstopped:
		if problem == "" {
			return
		}
	case unwind.NoRule:
		failure.kind, problem = MissingCFI, "no unwind table covers it"
	case unwind.Root:
		problem = "the table says that it has no caller"
	default:
	}
	t.note(depth, failure, func() string { return cmp.Or(problem, "following the table fails: "+stop.String()) })
}
