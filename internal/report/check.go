package report

import (
	"fmt"
	"io"

	"github.com/unspool/unspool/internal/check"
	"github.com/unspool/unspool/internal/names"
)

// A Check is the result of single-stepping a program.
type Check struct {
	Steps  int
	Score  check.Score
	Faults []check.Fault
}

// Text prints each fault, and a summary.
func (c *Check) Text(w io.Writer) {
	for _, f := range c.Faults {
		fmt.Fprintf(w, "%s: %s (%s), at %d of its instructions\n  first at %#x%s: %s\n", f.Kind, names.Printable(f.Function),
			names.Printable(f.Module), len(f.Addresses), f.Addresses[0], sourceSuffix(f.File, f.Line), f.Problem)
	}
	if len(c.Faults) > 0 {
		fmt.Fprintln(w)
	}
	fmt.Fprintf(w, "%d faults in %d steps. Of %d distinct instructions, unspool has the true stack at %d, and every saved register too at %d.\n",
		len(c.Faults), c.Steps, c.Score.PCs, c.Score.Right, c.Score.RegistersRight)
}

// JSON prints the same as one JSON object.
func (c *Check) JSON(w io.Writer) {
	type fault struct {
		Kind      check.Kind `json:"kind"`
		Function  string     `json:"function"`
		Module    string     `json:"module"`
		Addresses []address  `json:"addresses"`
		File      string     `json:"file"`
		Line      int        `json:"line"`
		Problem   string     `json:"problem"`
	}
	result := struct {
		Steps int `json:"steps"`
		check.Score
		Faults []fault `json:"faults"`
	}{c.Steps, c.Score, []fault{}}
	for _, f := range c.Faults {
		addresses := make([]address, len(f.Addresses))
		for i, addr := range f.Addresses {
			addresses[i] = address(addr)
		}
		result.Faults = append(result.Faults, fault{f.Kind, f.Function, f.Module, addresses, f.File, f.Line, f.Problem})
	}
	_ = encode(w, result) // only the writer can fail
}
