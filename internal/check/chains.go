package check

import (
	"fmt"
	"slices"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/stopped"
)

// A chainJudge looks, at each call, at whether the caller's frame pointer points
// at its saved frame pointer and return address.
type chainJudge struct {
	*Judge
	sites map[stopped.Place]*callSite
}

type callSite struct {
	// problem is "" if the chain was whole at every call from here.
	problem string
	// claimsPointer is set if the function pointed fp into its own frame.
	claimsPointer bool
}

func (c *chainJudge) visit(s *Step) {
	a, n := c.arch, len(s.Callers)
	if n < 2 || a.Family == arch.FamilyMIPS64 { // which has no such convention
		return
	}
	caller, above := &s.Callers[n-1], &s.Callers[n-2]
	reg := a.FP
	if caller.PC.Thumb {
		reg = arch.ThumbFP
	}
	place := c.code.Describe(caller.PC)
	if c.sites[place] == nil {
		c.sites[place] = new(callSite)
	}
	fp, size := caller.Regs.Values[reg], uint64(a.WordSize)
	isPair := func(at uint64) bool {
		return stopped.Word(a, s.Memory, at) == above.Regs.Values[reg] && stopped.Word(a, s.Memory, at+size)&a.CodeMask == above.PC.Value()
	}
	inFrame := caller.Regs.Values[a.SP] <= fp && fp < above.Regs.Values[a.SP]
	// In GCC's A32 frames, fp points at the second of the two.
	if inFrame && (isPair(fp) || a.Family == arch.FamilyARM && isPair(fp-size)) {
		return
	}
	*c.sites[place] = callSite{fmt.Sprintf("at this call, %s does not point at the saved %[1]s and return address", a.RegName(reg)), inFrame}
}

// report adds the faults. Code that is built without frame pointers has none,
// unless all is set. A module is taken to keep them if half its functions do.
func (c *chainJudge) report(all bool) {
	type function struct {
		module *stopped.Module
		name   string
	}
	broken := map[function]bool{}
	for place, site := range c.sites {
		if place.Module != nil {
			f := function{place.Module, functionAt(place)}
			if !slices.Contains(toolchainCode, f.name) {
				broken[f] = broken[f] || site.problem != ""
			}
		}
	}
	surplus := map[*stopped.Module]int{}
	for f, isBroken := range broken {
		if surplus[f.module]++; isBroken {
			surplus[f.module] -= 2
		}
	}
	for place, site := range c.sites {
		// arm64's ABI reserves x29 for the chain.
		if site.problem != "" && (all || surplus[place.Module] >= 0 || site.claimsPointer && c.arch.Family == arch.FamilyARM64) {
			c.faults.add(BrokenChain, place, site.problem)
		}
	}
}
