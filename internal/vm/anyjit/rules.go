package anyjit

import (
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/unwind"
)

// An excerpt is the flow.Binary of code of which only some bytes are known.
type excerpt struct {
	isa.Bytes
	// isFunction is set if they are those of one. A JIT may enter it by a jump.
	isFunction bool
}

func (e excerpt) Function(uint64) (flow.Function, bool) {
	return flow.Function{Start: e.Addr, End: e.Addr + uint64(len(e.Data))}, e.isFunction
}

func (e excerpt) Callee(in *isa.Insn) flow.Callee {
	if len(e.At(in.To)) == 0 {
		return flow.Callee{}
	}
	return flow.Callee{Addr: in.To}
}

// analyze reads a rule off the instructions. It is a guess, as a JIT keeps to no ABI.
func (p *process) analyze(code excerpt, pc unwind.PC) unwind.Rule {
	analyzer := flow.New(p.set, code)
	if rule, ok := analyzer.SignalRule(pc); ok {
		return rule
	}
	if p.dialect != nil {
		return p.dialect.Rule(analyzer, pc)
	}
	rule := analyzer.Rule(pc)
	rule.Guess = rule.End == unwind.Unstopped
	return rule
}

func (p *process) intern(rule unwind.Rule) *unwind.Rule {
	if p.rules[rule] == nil {
		p.rules[rule] = new(rule)
	}
	return p.rules[rule]
}

// pieceRule returns nil if neither a table nor the bytes are known.
func (p *process) pieceRule(c *piece, pc unwind.PC) *unwind.Rule {
	rule, known := c.rules[pc]
	if known {
		return rule
	}
	if c.table != nil {
		rule = p.intern(c.table(pc))
	}
	if rule == nil || rule.End == unwind.NoRule {
		if rule = nil; c.Data != nil {
			rule = p.intern(p.analyze(excerpt{c.Bytes, true}, pc))
		}
	}
	c.rules[pc] = rule
	return rule
}

// rule returns nil if there is nothing better than the frame pointer.
func (j *JIT) rule(s *sighting) *unwind.Rule {
	pc, p := s.spot.PC, s.place
	if s.piece != nil {
		if rule := j.pieceRule(s.piece, pc); rule != nil {
			return rule
		}
	}
	switch {
	case p == nil:
		return nil
	case s.near.Data == nil: // the process is gone
		if s.contested || p.former != nil && p.former != p.rule {
			return nil
		}
		return p.rule
	case p.rule == nil:
		const reach = 8 << 10
		code := j.readAround(pc.Addr, make([]byte, 2*reach))
		if shared, differing := compare(code, s.near); shared == 0 || differing > 0 {
			return nil
		}
		p.rule = j.intern(j.analyze(excerpt{Bytes: code}, pc))
	}
	// Bytes that are new may be those of code that came after the sample. A JIT that
	// keeps a frame pointer in one function likely does in the other.
	switch isNew := p.since == j.looks && (s.contested || p.rewritten) && p.former != p.rule; {
	case j.stopped || !isNew && s.piece == nil:
		return p.rule
	case p.rule.End == unwind.Unstopped && p.rule.CFA.Base == j.Arch().FP:
		return nil
	}
	return noRule
}

var noRule = &unwind.Rule{End: unwind.NoRule}
