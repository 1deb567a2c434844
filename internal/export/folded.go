// Package export writes a profile in the formats of other tools.
package export

import (
	"bufio"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/internal/report"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// Folded writes one line for each distinct stack, in order:
// "process;root;...;leaf COUNT".
func Folded(w io.Writer, p *profile.Profile, tallies []profile.Tally) error {
	t := newLabelTree(p)
	var total profile.Cost
	for _, tally := range tallies {
		t.nodes[t.nodeOf(tally)].cost.Add(tally.Cost)
		total.Add(tally.Cost)
	}
	// Time is counted in periods of the rate, cycles in samples of the average
	// weight, and other events one by one.
	unit := 1.0
	if p.Unit == profile.Nanoseconds && p.Rate > 0 {
		unit = float64(time.Second) / float64(p.Rate)
	} else if p.Unit != profile.Events && total.Weight > 0 {
		unit = float64(total.Weight) / float64(total.Samples)
	}

	out := bufio.NewWriterSize(w, 256<<10)
	var line []byte
	var write func(id int32)
	write = func(id int32) {
		node := &t.nodes[id]
		if node.cost.Samples > 0 {
			count := max(1, uint64(math.Round(float64(node.cost.Weight)/unit)))
			_, _ = out.Write(append(strconv.AppendUint(append(line, ' '), count, 10), '\n')) // Flush returns the error
		}
		slices.SortFunc(node.children, func(a, b int32) int { return strings.Compare(t.labels[t.nodes[a].label], t.labels[t.nodes[b].label]) })
		prefix := len(line)
		for _, child := range node.children {
			if id != 0 {
				line = append(line, ';')
			}
			line = append(line, t.labels[t.nodes[child].label]...)
			write(child)
			line = line[:prefix]
		}
	}
	write(0)
	return out.Flush()
}

// A labelTree merges the stacks that read the same.
type labelTree struct {
	profile *profile.Profile
	nodes   []labelNode
	edges   map[[2]int32]int32 // parent and label to child
	stacks  map[[2]int32]int32 // root and StackID to node

	labels   []string
	labelIDs map[string]int32
	// functions holds each function's label, as a call and as an inlined one.
	functions [][2]int32
}

type labelNode struct {
	label    int32
	children []int32
	cost     profile.Cost
}

func newLabelTree(p *profile.Profile) *labelTree {
	return &labelTree{
		profile: p, nodes: make([]labelNode, 1), edges: map[[2]int32]int32{}, stacks: map[[2]int32]int32{},
		labels: []string{""}, labelIDs: map[string]int32{}, functions: make([][2]int32, len(p.Functions)),
	}
}

// label keeps a name from being read as several frames or lines.
func (t *labelTree) label(name string) int32 {
	name = strings.ReplaceAll(names.Printable(name), ";", ":")
	if t.labelIDs[name] == 0 {
		t.labelIDs[name], t.labels = int32(len(t.labels)), append(t.labels, name)
	}
	return t.labelIDs[name]
}

func (t *labelTree) frameLabel(id profile.FunctionID, inlined bool) int32 {
	f := &t.profile.Functions[id]
	label, suffix := &t.functions[id][0], ""
	switch kind := t.profile.Modules[f.Module].Kind; {
	case inlined:
		label, suffix = &t.functions[id][1], "_[i]"
	case kind == profile.Kernel:
		suffix = "_[k]"
	case kind == profile.Managed:
		suffix = "_[j]"
	}
	if *label == 0 {
		*label = t.label(f.Name() + suffix)
	}
	return *label
}

func (t *labelTree) child(parent, label int32) int32 {
	edge := [2]int32{parent, label}
	id := t.edges[edge]
	if id == 0 {
		id = int32(len(t.nodes))
		t.edges[edge], t.nodes = id, append(t.nodes, labelNode{label: label})
		t.nodes[parent].children = append(t.nodes[parent].children, id)
	}
	return id
}

func (t *labelTree) nodeOf(tally profile.Tally) int32 {
	p := t.profile
	root := t.child(0, t.label(p.Processes[p.Threads[tally.Thread].Process].Name))
	if tally.Stop != unwind.Root {
		root = t.child(root, t.label(report.Incomplete(tally.Stop)))
	}
	return t.under(root, tally.Stack)
}

func (t *labelTree) under(root int32, stack profile.StackID) int32 {
	if stack == 0 {
		return root
	}
	key := [2]int32{root, int32(stack)}
	node := t.stacks[key]
	if node == 0 {
		s := t.profile.Stacks[stack]
		node = t.under(root, s.Parent)
		frames := t.profile.Locations[s.Location].Frames
		for i, frame := range slices.Backward(frames) {
			node = t.child(node, t.frameLabel(frame.Function, i < len(frames)-1))
		}
		t.stacks[key] = node
	}
	return node
}
