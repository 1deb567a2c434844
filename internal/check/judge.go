package check

import (
	"fmt"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/stopped"
	"github.com/unspool/unspool/unwind"
)

// A Score counts distinct pcs. One counts as right only if it was on every visit.
type Score struct {
	PCs int `json:"pcs"`
	// Right have the true stack. Of the others, Short ended early with a reason,
	// and FalselyComplete had a wrong frame and yet reached a root.
	Right           int `json:"right"`
	Short           int `json:"short"`
	FalselyComplete int `json:"falsely_complete"`
	// RegistersRight also have the true value of every callee-saved register in
	// every frame. RegistersWrong have a false one, as opposed to none.
	RegistersRight int `json:"registers_right"`
	RegistersWrong int `json:"registers_wrong"`
	// Described have a table that is right, and DescribedRight are those of them
	// that count among RegistersRight.
	Described      int `json:"described"`
	DescribedRight int `json:"described_right"`
}

// Add adds other to s.
func (s *Score) Add(other Score) {
	*s = Score{
		s.PCs + other.PCs, s.Right + other.Right, s.Short + other.Short, s.FalselyComplete + other.FalselyComplete,
		s.RegistersRight + other.RegistersRight, s.RegistersWrong + other.RegistersWrong,
		s.Described + other.Described, s.DescribedRight + other.DescribedRight,
	}
}

// A verdict is the ways in which walks from one pc have failed.
type verdict uint8

const (
	short verdict = 1 << iota
	wrong
	falselyComplete
	registerUnknown
	registerWrong
	undescribed // no table is right there
)

// A Judge compares unspool's walks, and a program's own tables, with the truth.
type Judge struct {
	// Steps counts the instructions that were judged.
	Steps int

	arch     *arch.Arch
	code     *stopped.Code
	walker   *unwind.Walker
	verdicts map[uint64]verdict
	faults   faults
	ledgers  []ledger // by depth
	// alreadyWrong are the registers that a younger frame of this walk got wrong.
	alreadyWrong arch.RegSet
	tables       tableJudge
	chains       chainJudge
}

// NewJudge returns a Judge of walks through code.
func NewJudge(a *arch.Arch, code *stopped.Code) *Judge {
	j := &Judge{arch: a, code: code, walker: unwind.NewWalker(a), verdicts: map[uint64]verdict{}, faults: faults{}}
	j.tables = tableJudge{Judge: j, walker: unwind.NewWalker(a)}
	j.chains = chainJudge{Judge: j, sites: map[stopped.Place]*callSite{}}
	return j
}

// Visit judges one step. Score and Faults end the judging.
func (j *Judge) Visit(s *Step) {
	j.code.Step++
	if j.settle(s); s.Left {
		return
	}
	j.Steps++
	j.judgeWalk(s)
	j.tables.visit(s)
	if s.Entered {
		j.chains.visit(s)
	}
}

func (j *Judge) judgeWalk(s *Step) {
	j.verdicts[s.PC] |= 0
	j.alreadyWrong = 0
	// last is the pc whose rule led to the frame in hand.
	last, depth := s.Position(j.arch), len(s.Callers)+1
	failure := finding{pc: s.PC, reg: noRegister}
	var problem string
	stop := j.walker.Frames(&s.Snapshot, j.code, func(f *unwind.Frame) bool {
		if depth--; depth < len(s.Callers) && problem == "" {
			if problem = "it finds a caller of the thread's root"; depth >= 0 {
				problem = j.compare(f, s, depth, finding{pc: s.PC, blamed: last, kind: WrongWalk, verdict: registerWrong})
			}
			failure.blamed = last
		}
		last = f.PC
		return depth > 0 || s.FromRoot || problem != ""
	})
	switch {
	case stop == unwind.Root && (problem != "" || depth > 0):
		if problem == "" {
			failure.blamed, problem = last, "it is taken for the thread's root"
		}
		failure.kind, failure.verdict = WrongWalk, wrong|falselyComplete
	case problem != "":
		failure.kind, failure.verdict = WrongWalk, wrong
	case depth > 0 || s.FromRoot && stop != unwind.Root:
		failure.kind, failure.verdict, failure.blamed, problem = ShortWalk, short, last, "the walk ends: "+stop.String()
	default:
		return
	}
	j.note(len(s.Callers)-1, failure, func() string { return problem })
}

// compare says how a frame differs from the caller at a depth, and notes what is
// wrong with its registers as findings like template.
func (j *Judge) compare(f *unwind.Frame, s *Step, depth int, template finding) (problem string) {
	a, truth := j.arch, &s.Callers[depth]
	if f.PC.Addr != truth.PC.Addr {
		return fmt.Sprintf("the caller's pc comes out as %#x, but is %#x", f.PC.Addr, truth.PC.Addr)
	}
	kept := a.CalleeSaved | 1<<a.SP
	if truth.chained {
		kept = 0 // the next frame shows whether fp was right
	}
	for reg := range kept.All() {
		value, known := f.Regs.Get(reg)
		describe := func() string {
			return fmt.Sprintf("the caller's %s comes out as %#x, but is %#x", a.RegName(reg), value, truth.Regs.Values[reg])
		}
		switch template.reg = reg; {
		case known && value == truth.Regs.Values[reg]:
		case known && reg == a.SP:
			return describe()
		case known:
			// Outer frames that only pass the value on are not to blame.
			blame := template
			if j.alreadyWrong.Has(reg) {
				blame.kind = ""
			}
			j.alreadyWrong |= 1 << reg
			j.note(depth, blame, describe)
		case template.verdict == registerWrong:
			j.note(depth, finding{pc: s.PC, verdict: registerUnknown, reg: reg}, func() string { return "" })
		}
	}
	return ""
}

// Score returns how unspool's own walks have fared.
func (j *Judge) Score() Score {
	j.settle(new(Step))
	s := Score{PCs: len(j.verdicts)}
	for _, v := range j.verdicts {
		for counter, counts := range map[*int]bool{
			&s.Right: v&(short|wrong) == 0, &s.Short: v&(short|wrong) == short, &s.FalselyComplete: v&falselyComplete != 0,
			&s.Described: v&undescribed == 0, &s.DescribedRight: v == 0,
			&s.RegistersRight: v&^undescribed == 0, &s.RegistersWrong: v&registerWrong != 0,
		} {
			if counts {
				*counter++
			}
		}
	}
	return s
}
