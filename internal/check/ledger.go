package check

import (
	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/unwind"
)

// A finding is a difference from the shadow stack. It waits in the ledger of a
// call until the end of that call shows whether it was a failure:
//
//   - A caller's register matters only if the callee returns, and restores it.
//     Compilers save none in a function that cannot return.
//   - Inside longjmp, the caller may be the old one or the new one.
type finding struct {
	// pc is where the walk began, and blamed where its rule went wrong.
	pc      uint64
	blamed  unwind.PC
	kind    Kind // "" if it is no Fault
	verdict verdict
	// reg is noRegister if it is about the stack itself.
	reg arch.Reg
}

const noRegister arch.Reg = 255

// A ledger holds the findings about one call, each with its description.
type ledger struct {
	call     int
	findings map[finding]string
}

// note adds a finding to the ledger of the call at a depth of the shadow stack.
func (j *Judge) note(depth int, f finding, describe func() string) {
	if depth < 0 {
		j.commit(f, describe())
		return
	}
	l := &j.ledgers[depth]
	if _, known := l.findings[f]; !known {
		if l.findings == nil {
			l.findings = map[finding]string{}
		}
		l.findings[f] = describe()
	}
}

func (j *Judge) commit(f finding, problem string) {
	if j.verdicts[f.pc] |= f.verdict; f.kind != "" {
		j.faults.add(f.kind, j.code.Describe(f.blamed), problem)
	}
}

// settle closes the ledgers of the calls that have ended, and opens new ones.
func (j *Judge) settle(s *Step) {
	innermost := len(j.ledgers) - 1
	for n := innermost; n >= 0 && (n >= len(s.Callers) || j.ledgers[n].call != s.Callers[n].call); n-- {
		returned := s.Returned != nil && s.Returned.call == j.ledgers[n].call
		for f, problem := range j.ledgers[n].findings {
			if f.reg == noRegister && (n != innermost || !s.Escaped) ||
				f.reg != noRegister && returned && s.Regs.Values[f.reg] == s.Returned.Regs.Values[f.reg] {
				j.commit(f, problem)
			}
		}
		j.ledgers = j.ledgers[:n]
	}
	for _, c := range s.Callers[len(j.ledgers):] {
		j.ledgers = append(j.ledgers, ledger{call: c.call})
	}
}
