package unwind

// A Node is a stack in a Tree: a Site, called from the parent Node. Nodes count
// up from 1, parents first. Zero is the empty stack.
type Node uint32

// A Tree interns stacks: equal stacks are the same Node. The zero value is
// ready.
type Tree struct {
	nodes []treeNode
	// index is an open-addressed table of Nodes, at most half full.
	index []Node
}

type treeNode struct {
	parent Node
	site   Site
	// hash covers the Sites from the root down and not the parent's number, so
	// the probes for a whole stack can be in flight at once.
	hash uint32
}

// Len returns one more than the highest Node.
func (t *Tree) Len() int { return max(1, len(t.nodes)) }

// Parent returns the stack n without its innermost frame.
func (t *Tree) Parent(n Node) Node { return t.nodes[n].parent }

// Site returns the innermost frame of the stack n.
func (t *Tree) Site(n Node) Site { return t.nodes[n].site }

// Child returns the stack in which parent has called site.
func (t *Tree) Child(parent Node, site Site) Node {
	return t.extend(parent, []visited{{site: site}})
}

// extend adds frames, which are innermost first, below node, and stores the
// Node of each in it.
func (t *Tree) extend(node Node, frames []visited) Node {
	if 2*(len(t.nodes)+len(frames)) >= len(t.index) {
		t.grow(len(frames))
	}
	hash, mask := t.nodes[node].hash, uint32(len(t.index)-1)
	for i := len(frames) - 1; i >= 0; i-- {
		site := frames[i].site
		hash = (hash + uint32(site) + 1) * 0x9e3779b1
		hash ^= hash >> 15
		want := treeNode{node, site, hash}
		for probe := hash; ; probe++ {
			slot := &t.index[probe&mask]
			if *slot == 0 {
				*slot = Node(len(t.nodes))
				t.nodes = append(t.nodes, want)
			} else if t.nodes[*slot] != want {
				continue
			}
			node = *slot
			break
		}
		frames[i].node = node
	}
	return node
}

func (t *Tree) grow(extra int) {
	if t.nodes == nil {
		t.nodes = []treeNode{{}}
	}
	size := max(1024, len(t.index))
	for size <= 2*(len(t.nodes)+extra) {
		size *= 2
	}
	t.index = make([]Node, size)
	mask := uint32(size - 1)
	for n := 1; n < len(t.nodes); n++ {
		probe := t.nodes[n].hash
		for t.index[probe&mask] != 0 {
			probe++
		}
		t.index[probe&mask] = Node(n)
	}
}
