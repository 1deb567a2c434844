package profile

import (
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/unspool/unspool/unwind"
)

// A Cost is a number of samples and their weight. Shares are taken of weights.
type Cost struct {
	Samples uint64
	Weight  uint64
}

// Add adds other to c.
func (c *Cost) Add(other Cost) {
	c.Samples += other.Samples
	c.Weight += other.Weight
}

// A Tally is the Cost of all samples of a thread that have the same stack.
type Tally struct {
	Thread ThreadID
	Stack  StackID
	Stop   unwind.Stop
	Cost
}

type tallies struct {
	list  []Tally
	index map[tallyKey]int32
}

type tallyKey struct {
	thread ThreadID
	stack  StackID
	stop   uint32 // as wide as the rest, so that the key hashes as plain memory
}

func (t *tallies) add(s *Sample) {
	key := tallyKey{s.Thread, s.Stack, uint32(s.Stop)}
	i, known := t.index[key]
	if !known {
		if t.index == nil {
			t.index = map[tallyKey]int32{}
		}
		i = int32(len(t.list))
		t.index[key], t.list = i, append(t.list, Tally{Thread: s.Thread, Stack: s.Stack, Stop: s.Stop})
	}
	t.list[i].Add(Cost{1, s.Weight})
}

// A Filter selects samples. The zero Filter selects all.
type Filter struct {
	// Processes and Threads hold names or ids. A sample must match one entry of
	// each list that is not empty.
	Processes, Threads []string
	// From and To bound the sample's Time. A zero To is the end.
	From, To time.Duration
	// A function on the stack must match Focus, and none may match Ignore.
	Focus, Ignore *regexp.Regexp
}

func (f *Filter) spans(t time.Duration) bool {
	return (f.From == 0 || t >= f.From) && (f.To == 0 || t < f.To)
}

// Tally sums the samples that a filter selects.
func (p *Profile) Tally(f Filter) []Tally {
	var t tallies
	for i := range p.Samples {
		if s := &p.Samples[i]; f.spans(s.Time) {
			t.add(s)
		}
	}
	return p.keep(t.list, f)
}

// keep applies all of a filter but its times.
func (p *Profile) keep(list []Tally, f Filter) []Tally {
	threads := make([]bool, len(p.Threads))
	for id, t := range p.Threads {
		process := p.Processes[t.Process]
		threads[id] = listed(f.Processes, process.Name, process.PID) && listed(f.Threads, t.Name, t.TID)
	}
	focused, ignored := p.stacksThrough(f.Focus), p.stacksThrough(f.Ignore)
	return slices.DeleteFunc(list, func(t Tally) bool {
		return !threads[t.Thread] || focused != nil && !focused[t.Stack] || ignored != nil && ignored[t.Stack]
	})
}

func listed(list []string, name string, id int) bool {
	return len(list) == 0 || slices.Contains(list, name) || slices.Contains(list, strconv.Itoa(id))
}

// stacksThrough marks the stacks in which a function matches a pattern.
func (p *Profile) stacksThrough(pattern *regexp.Regexp) []bool {
	if pattern == nil {
		return nil
	}
	functions := make([]bool, len(p.Functions))
	for id, name := range p.Names() {
		functions[id] = pattern.MatchString(name)
	}
	stacks := make([]bool, len(p.Stacks))
	for id := 1; id < len(stacks); id++ {
		s := p.Stacks[id]
		stacks[id] = stacks[s.Parent] || slices.ContainsFunc(p.Locations[s.Location].Frames, func(f Frame) bool { return functions[f.Function] })
	}
	return stacks
}

// FoldInlines drops the inlined frames of every Location, which charges their
// cost to the functions that they were inlined into.
func (p *Profile) FoldInlines() {
	for id := 1; id < len(p.Locations); id++ {
		frames := p.Locations[id].Frames
		p.Locations[id].Frames = frames[len(frames)-1:]
	}
}
