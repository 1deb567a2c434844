package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/unspool/unspool/internal/report"
)

type reportOptions struct {
	selection
	tree, json bool
	callers    string
	sortBy     string
	top        int
	minPercent float64
}

func reportCommand() *cobra.Command {
	var o reportOptions
	cmd := &cobra.Command{
		Use:   "report [FILE]",
		Short: "Show the costliest functions, the call tree, or a function's callers",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// A script gets everything, unless it asks for less.
			if o.json && !cmd.Flags().Changed("top") {
				o.top = 0
			}
			if o.json && !cmd.Flags().Changed("min-percent") {
				o.minPercent = 0
			}
			return o.run(args)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.tree, "tree", false, "show the call tree")
	flags.StringVar(&o.callers, "callers", "", "show the callers of this `function`")
	flags.BoolVar(&o.json, "json", false, "write JSON")
	flags.StringVar(&o.sortBy, "sort", "self", "sort functions by `cost`: self or total")
	flags.IntVarP(&o.top, "top", "n", 30, "show this `many` functions; 0 shows all")
	flags.Float64Var(&o.minPercent, "min-percent", 0.5, "leave out branches of a tree below this `share`")
	o.addFlags(flags)
	cmd.MarkFlagsMutuallyExclusive("tree", "callers")
	return cmd
}

func (o *reportOptions) run(args []string) error {
	if o.sortBy != "self" && o.sortBy != "total" {
		return fmt.Errorf("--sort takes self or total, not %q", o.sortBy)
	}
	p, tallies, err := o.open(args)
	if err != nil {
		return err
	}
	r := report.New(p, tallies)
	r.Width = terminalWidth(os.Stdout)
	out := bufio.NewWriter(os.Stdout)
	return cmp.Or(o.print(out, r), out.Flush())
}

func (o *reportOptions) print(out io.Writer, r *report.Report) (err error) {
	tree, isTree := r.CallTree(), o.tree || o.callers != ""
	if o.callers != "" {
		if tree, err = r.Callers(o.callers); err != nil {
			return err
		}
		// The share is one of the function's own cost, however small that is.
		o.minPercent *= r.Percent(tree.Nodes[0].Total) / 100
	}
	switch {
	case o.json && isTree:
		return r.TreeJSON(out, tree, o.minPercent)
	case o.json:
		return r.TableJSON(out, r.Functions(o.sortBy == "total", o.top))
	}

	if r.Heading(out); !r.Empty() {
		fmt.Fprintln(out)
		if isTree {
			r.Tree(out, tree, o.minPercent, o.tree)
		} else {
			r.Table(out, r.Functions(o.sortBy == "total", o.top))
		}
	}
	r.Quality(out)
	return nil
}
