package unwind

import "slices"

// A Node is a stack in a Tree: a Site, called from the parent Node. Nodes count
// up from 1, parents first. Zero is the empty stack.
type Node uint32

// A Tree interns stacks: equal stacks are the same Node. The zero value is
// ready.
//
// The frames of a new stack become consecutive Nodes, so most Nodes are found
// right after their parents. Only the others are in the hash table, which is
// therefore a tenth of the size, and stays in the processor's cache.
type Tree struct {
	edges []edge // by Node
	// branches is open-addressed, and at most half full.
	branches    []branch
	branchCount int
}

// An edge is a parent Node in its high half, and a Site in its low one.
type edge uint64

type branch struct {
	edge edge
	node Node
}

func edgeOf(parent Node, site Site) edge { return edge(parent)<<32 | edge(site) }

// Len returns one more than the highest Node.
func (t *Tree) Len() int { return max(1, len(t.edges)) }

// Parent returns the stack n without its innermost frame.
func (t *Tree) Parent(n Node) Node { return Node(t.edges[n] >> 32) }

// Site returns the innermost frame of the stack n.
func (t *Tree) Site(n Node) Site { return Site(t.edges[n]) }

// Child returns the stack in which parent has called site.
func (t *Tree) Child(parent Node, site Site) Node {
	want, next := edgeOf(parent, site), int(parent)+1
	if next < len(t.edges) && t.edges[next] == want {
		return Node(next)
	}
	if next == len(t.edges) && next < cap(t.edges) {
		t.edges = append(t.edges, want)
		return Node(next)
	}
	return t.branch(want, next)
}

func (t *Tree) branch(want edge, next int) Node {
	if len(t.edges) == cap(t.edges) || 2*t.branchCount >= len(t.branches) {
		t.grow()
	}
	node := Node(len(t.edges))
	if next != len(t.edges) {
		b := t.probe(want)
		if b.node != 0 {
			return b.node
		}
		*b = branch{want, node}
		t.branchCount++
	}
	t.edges = append(t.edges, want)
	return node
}

// probe returns the branch of an edge, or the empty place for it.
func (t *Tree) probe(e edge) *branch {
	for i := uint64(e) * goldenRatio >> 32; ; i++ {
		if b := &t.branches[i&uint64(len(t.branches)-1)]; b.edge == e || b.node == 0 {
			return b
		}
	}
}

func (t *Tree) grow() {
	const initialSize = 1024
	if t.edges == nil {
		t.edges = make([]edge, 1, initialSize)
	}
	if len(t.edges) == cap(t.edges) {
		t.edges = slices.Grow(t.edges, len(t.edges))
	}
	if old := t.branches; 2*t.branchCount >= len(old) {
		t.branches = make([]branch, max(initialSize, 4*len(old)))
		for _, b := range old {
			if b.node != 0 {
				*t.probe(b.edge) = b
			}
		}
	}
}
