package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/profile"
)

// CallTree returns the tree of all calls.
func (r *Report) CallTree() *profile.CallTree { return r.tree }

// children leaves out the nodes that cost less than a share of the whole.
func (r *Report) children(tree *profile.CallTree, parent profile.NodeID, minPercent float64) []profile.NodeID {
	return slices.DeleteFunc(tree.Children(parent), func(id profile.NodeID) bool { return r.Percent(tree.Nodes[id].Total) < minPercent })
}

// Tree prints a tree of calls, or of callers, which has no use for a Self column.
func (r *Report) Tree(w io.Writer, tree *profile.CallTree, minPercent float64, withSelf bool) {
	// Past this depth the indentation starts again, after the depth so far.
	const deepestIndent = 24
	var printChildren func(parent profile.NodeID, depth int)
	printChildren = func(parent profile.NodeID, depth int) {
		for _, id := range r.children(tree, parent, minPercent) {
			node := &tree.Nodes[id]
			line := fmt.Sprintf("%6.1f%% ", r.Percent(node.Total))
			if withSelf {
				line += fmt.Sprintf("%6.1f%% ", r.Percent(node.Self))
			}
			if depth >= deepestIndent {
				line += fmt.Sprintf(" +%d", depth/deepestIndent*deepestIndent)
			}
			line += " " + strings.Repeat("  ", depth%deepestIndent)
			if node.Function == 0 {
				line += Incomplete(node.Stop)
			} else {
				line += r.label(node.Function, node.Inlined, len(line))
			}
			fmt.Fprintln(w, line)
			printChildren(id, depth+1)
		}
	}
	if withSelf {
		fmt.Fprintln(w, "  Total    Self  Function, and what it calls")
	} else {
		fmt.Fprintln(w, "  Total  Function, and what calls it")
	}
	printChildren(0, 0)
}

// Callers returns the tree of the callers of the function that the user named.
func (r *Report) Callers(name string) (*profile.CallTree, error) {
	costs := r.Functions(true, 0)
	for _, matches := range []func(f *profile.Function) bool{
		func(f *profile.Function) bool { return f.Symbol == name || names.Printable(f.Name()) == name },
		func(f *profile.Function) bool { return names.Brief(f.Symbol) == name },
		func(f *profile.Function) bool {
			brief := names.Brief(f.Symbol)
			return strings.HasSuffix(brief, "::"+name) || strings.HasSuffix(brief, "."+name)
		},
		// Whether a tick happened to land in its stub must not make a name ambiguous.
		func(f *profile.Function) bool { return strings.Contains(f.Name(), name) && !names.IsStub(f.Symbol) },
		func(f *profile.Function) bool { return strings.Contains(f.Name(), name) },
	} {
		// Functions that are spelled alike cannot be asked for apart, so they add up.
		var found []profile.FunctionID
		var spellings []string
		for _, c := range costs {
			if f := &r.profile.Functions[c.Function]; matches(f) {
				found = append(found, c.Function)
				if spelling := names.Printable(f.Name()); len(spellings) <= maxListed && !slices.Contains(spellings, spelling) {
					spellings = append(spellings, spelling)
				}
			}
		}
		if len(spellings) > maxListed {
			spellings[maxListed] = "and more"
		}
		if len(spellings) > 1 {
			return nil, fmt.Errorf("%q matches several functions; name one in full:\n  %s", name, strings.Join(spellings, "\n  "))
		}
		if len(found) > 0 {
			return r.tree.Callers(found...), nil
		}
	}
	return nil, fmt.Errorf("no sampled function matches %q", name)
}

const maxListed = 10
