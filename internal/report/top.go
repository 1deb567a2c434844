package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/profile"
)

// Functions returns the first limit functions, or all if that is zero, by self
// cost or by total cost.
func (r *Report) Functions(byTotal bool, limit int) []profile.FunctionCost {
	costs := r.tree.Functions()
	if byTotal {
		slices.SortStableFunc(costs, func(a, b profile.FunctionCost) int { return cmp.Compare(b.Total.Weight, a.Total.Weight) })
	}
	if limit > 0 {
		costs = costs[:min(limit, len(costs))]
	}
	return costs
}

// Table prints a table of functions.
func (r *Report) Table(w io.Writer, costs []profile.FunctionCost) {
	const widestModule = 24
	modules := make([]string, len(costs))
	width := len("Module")
	for i, c := range costs {
		modules[i] = clip(names.Printable(r.module(c.Function)), widestModule)
		width = max(width, utf8.RuneCountInString(modules[i]))
	}
	tiers := r.tiers()
	fmt.Fprintf(w, "   Self   Total  Samples  %s  Function\n", pad("Module", width))
	for i, c := range costs {
		columns := fmt.Sprintf("%6.1f%% %6.1f%% %8d  %s  ", r.Percent(c.Self), r.Percent(c.Total), c.Self.Samples, pad(modules[i], width))
		split := describeTiers(tiers[c.Function])
		fmt.Fprintln(w, columns+r.label(c.Function, c.Inlined, utf8.RuneCountInString(columns+split))+split)
	}
}
