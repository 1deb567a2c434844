package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/profile"
)

// A tier is what a function cost itself in the code of one part of a runtime.
type tier struct {
	name string
	profile.Cost
}

// tiers returns those of each function that has any, the costliest first.
func (r *Report) tiers() map[profile.FunctionID][]tier {
	p, all := r.profile, map[profile.FunctionID][]tier{}
	for _, t := range r.tallies {
		location := &p.Locations[p.Stacks[t.Stack].Location]
		name := p.Code[location.Code].Tier
		if name == "" {
			continue
		}
		function := location.Frames[0].Function
		i := slices.IndexFunc(all[function], func(t tier) bool { return t.name == name })
		if i < 0 {
			i, all[function] = len(all[function]), append(all[function], tier{name: name})
		}
		all[function][i].Add(t.Cost)
	}
	for _, list := range all {
		slices.SortFunc(list, func(a, b tier) int { return cmp.Or(cmp.Compare(b.Weight, a.Weight), cmp.Compare(a.name, b.name)) })
	}
	return all
}

// describeTiers returns what follows a function's name, such as " (turbofan 97%, baseline 3%)".
func describeTiers(tiers []tier) string {
	var total profile.Cost
	for _, t := range tiers {
		total.Add(t.Cost)
	}
	var parts []string
	for _, t := range tiers {
		if parts = append(parts, names.Printable(t.name)); len(tiers) > 1 {
			parts[len(parts)-1] += fmt.Sprintf(" %.0f%%", 100*float64(t.Weight)/float64(max(1, total.Weight)))
		}
	}
	if parts == nil {
		return ""
	}
	return " (" + strings.Join(parts, ", ") + ")"
}
