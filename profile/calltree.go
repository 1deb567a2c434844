package profile

import (
	"cmp"
	"slices"

	"github.com/unspool/unspool/unwind"
)

// A CallTree merges stacks by function. Node zero is its root.
type CallTree struct {
	// Nodes has parents before their children.
	Nodes []Node

	functions int
	index     map[uint64]NodeID // only the children of nodes that have several
}

// A NodeID is an index into CallTree.Nodes.
type NodeID uint32

// A Node is a function, reached by one chain of calls. Incomplete stacks hang
// from a Node for each reason, which has no Function but a Stop.
type Node struct {
	Function FunctionID
	Stop     unwind.Stop
	// Inlined is set if every one of these calls was inlined.
	Inlined     bool
	Parent      NodeID
	Self, Total Cost

	firstChild, nextSibling NodeID
}

func newCallTree(functions, nodes int) *CallTree {
	return &CallTree{Nodes: make([]Node, 1, nodes+1), functions: functions, index: map[uint64]NodeID{}}
}

func (t *CallTree) child(parent NodeID, function FunctionID, stop unwind.Stop, inlined bool) NodeID {
	// Most nodes have one child. It is kept out of the map, and first in the list.
	first := t.Nodes[parent].firstChild
	id, key := first, uint64(parent)<<32|uint64(function-FunctionID(stop))
	if first != 0 && (t.Nodes[first].Function != function || t.Nodes[first].Stop != stop) {
		id = t.index[key]
	}
	if id != 0 {
		t.Nodes[id].Inlined = t.Nodes[id].Inlined && inlined
		return id
	}
	id = add[NodeID](&t.Nodes, Node{Function: function, Stop: stop, Inlined: inlined, Parent: parent})
	if first == 0 {
		t.Nodes[parent].firstChild = id
	} else {
		t.index[key] = id
		t.Nodes[id].nextSibling, t.Nodes[first].nextSibling = t.Nodes[first].nextSibling, id
	}
	return id
}

// sum turns each node's Self into the Total of it and its ancestors.
func (t *CallTree) sum() *CallTree {
	for id := len(t.Nodes) - 1; id >= 0; id-- {
		node := &t.Nodes[id]
		if node.Total.Add(node.Self); id > 0 {
			t.Nodes[node.Parent].Total.Add(node.Total)
		}
	}
	t.index = nil
	return t
}

// CallTree returns the tree of some tallies, from the threads' roots down.
func (p *Profile) CallTree(tallies []Tally) *CallTree {
	t := newCallTree(len(p.Functions), len(p.Stacks))
	// A stack's node depends on how the walk ended.
	nodesOf := map[unwind.Stop][]NodeID{}
	var path []StackID
	for _, tally := range tallies {
		nodes := nodesOf[tally.Stop]
		if nodes == nil {
			nodes = make([]NodeID, len(p.Stacks))
			if nodesOf[tally.Stop] = nodes; tally.Stop != unwind.Root {
				nodes[0] = t.child(0, 0, tally.Stop, false)
			}
		}
		known := tally.Stack
		for path = path[:0]; known != 0 && nodes[known] == 0; known = p.Stacks[known].Parent {
			path = append(path, known)
		}
		node := nodes[known]
		for _, stack := range slices.Backward(path) {
			frames := p.Locations[p.Stacks[stack].Location].Frames
			for i, frame := range slices.Backward(frames) {
				node = t.child(node, frame.Function, unwind.Unstopped, i < len(frames)-1)
			}
			nodes[stack] = node
		}
		t.Nodes[node].Self.Add(tally.Cost)
	}
	return t.sum()
}

// Children returns the children of a node, the costliest first.
func (t *CallTree) Children(parent NodeID) []NodeID {
	var children []NodeID
	for id := t.Nodes[parent].firstChild; id != 0; id = t.Nodes[id].nextSibling {
		children = append(children, id)
	}
	slices.SortFunc(children, func(a, b NodeID) int {
		return cmp.Or(cmp.Compare(t.Nodes[b].Total.Weight, t.Nodes[a].Total.Weight), cmp.Compare(a, b))
	})
	return children
}

// A FunctionCost is what one function cost. Self counts the samples in which it
// was running, and Total those in which it was on the stack, once each however
// deep it recursed.
type FunctionCost struct {
	Function    FunctionID
	Self, Total Cost
	// Inlined is set if every sampled call of it was inlined.
	Inlined bool
}

// Functions returns the cost of each function in the tree, by falling Self.
func (t *CallTree) Functions() []FunctionCost {
	costs := make([]FunctionCost, t.functions)
	onPath := make([]int32, t.functions)
	// The walk is depth first and has no recursion, as stacks can be very deep.
	for id := t.Nodes[0].firstChild; id != 0; {
		node := &t.Nodes[id]
		cost := &costs[node.Function]
		cost.Inlined = node.Inlined && (cost.Inlined || cost.Function == 0)
		cost.Function = node.Function
		cost.Self.Add(node.Self)
		if onPath[node.Function]++; onPath[node.Function] == 1 {
			cost.Total.Add(node.Total)
		}
		for id = node.firstChild; id == 0 && node != &t.Nodes[0]; node = &t.Nodes[node.Parent] {
			onPath[node.Function]--
			id = node.nextSibling
		}
	}
	costs = slices.DeleteFunc(costs, func(c FunctionCost) bool { return c.Function == 0 })
	slices.SortFunc(costs, func(a, b FunctionCost) int {
		return cmp.Or(cmp.Compare(b.Self.Weight, a.Self.Weight), cmp.Compare(b.Total.Weight, a.Total.Weight), cmp.Compare(a.Function, b.Function))
	})
	return costs
}

// Callers returns the inverted tree of some functions: the children of a node
// are its callers. Each sample counts once, from the innermost call. A node's
// Self is the cost of the stacks that have no further caller.
func (t *CallTree) Callers(functions ...FunctionID) *CallTree {
	// What is left at a node, after taking out what its wanted descendants claim.
	unclaimed := make([]Cost, len(t.Nodes))
	callers := newCallTree(t.functions, 0)
	for id := len(t.Nodes) - 1; id > 0; id-- {
		node := &t.Nodes[id]
		unclaimed[id].Add(node.Self)
		if !slices.Contains(functions, node.Function) {
			unclaimed[node.Parent].Add(unclaimed[id])
			continue
		}
		if unclaimed[id].Samples == 0 {
			continue
		}
		at := callers.child(0, functions[0], unwind.Unstopped, node.Inlined)
		for node.Parent != 0 {
			node = &t.Nodes[node.Parent]
			at = callers.child(at, node.Function, node.Stop, node.Inlined)
		}
		callers.Nodes[at].Self.Add(unclaimed[id])
	}
	return callers.sum()
}
