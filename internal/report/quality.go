package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// remedies say, for each reason why a walk ends early, what would help.
var remedies = map[unwind.Stop]string{
	unwind.NotCaptured:     "perf events copy 64 KB of stack at most, and only pages that are in memory; the bpf and ptrace samplers copy all of it",
	unwind.NotMapped:       "the walk was led out of the stack; check that code's unwind table",
	unwind.NoCode:          "a return address led nowhere; that code's unwind table may be wrong, or its stack overwritten",
	unwind.NoCall:          "the stack may have been overwritten, or a library of coroutines made that frame",
	unwind.NoRule:          "build that code with -fasynchronous-unwind-tables, install its debug file, or add .cfi directives to its assembly",
	unwind.BadRule:         "rebuild or reinstall that binary",
	unwind.NoBinary:        "that file must be the one that ran, in place and readable; see the notes",
	unwind.LostRegister:    "a function called from there does not say where it saved a register; give that one unwind tables",
	unwind.NoProgress:      "that code's unwind table may be wrong, or it switches stacks",
	unwind.StackSwitch:     "the callers are on another stack, which the bpf and ptrace samplers copy and perf events do not; or a runtime was halfway through a switch",
	unwind.TooDeep:         "look for runaway recursion",
	unwind.UnsupportedArch: "only x86-64, arm64, arm and mips64 code can be walked, and in one recording only one of them",
	unwind.ChainEnds:       "perf followed frame pointers, which optimised code lacks; record with unspool record, or perf record --call-graph dwarf",
	unwind.Unrecorded:      "only the running function was recorded; for stacks, record with unspool record, or perf record --call-graph dwarf",
}

// An ending is the samples whose walk ended for one reason.
type ending struct {
	stop unwind.Stop
	profile.Cost
	// where is the function at which most of them ended, if there is one.
	where profile.FunctionID
}

func (r *Report) endings() []ending {
	p := r.profile
	byStop := map[unwind.Stop]*ending{}
	places := map[ending]uint64{}
	for _, t := range r.tallies {
		if t.Stop == unwind.Root {
			continue
		}
		if byStop[t.Stop] == nil {
			byStop[t.Stop] = &ending{stop: t.Stop}
		}
		e := byStop[t.Stop]
		e.Add(t.Cost)
		place := ending{stop: t.Stop}
		for s := t.Stack; s != 0; s = p.Stacks[s].Parent {
			frames := p.Locations[p.Stacks[s].Location].Frames
			place.where = frames[len(frames)-1].Function
		}
		if places[place] += t.Samples; places[place] > places[ending{stop: t.Stop, where: e.where}] {
			e.where = place.where
		}
	}
	var endings []ending
	for _, stop := range slices.Sorted(maps.Keys(byStop)) {
		endings = append(endings, *byStop[stop])
	}
	slices.SortStableFunc(endings, func(a, b ending) int { return cmp.Compare(b.Weight, a.Weight) })
	return endings
}

// guessed counts the samples with a frame that only a frame pointer led to.
func (r *Report) guessed() (cost profile.Cost) {
	p := r.profile
	throughGuess := make([]bool, len(p.Stacks))
	for id := 1; id < len(p.Stacks); id++ {
		s := p.Stacks[id]
		throughGuess[id] = s.Parent != 0 && (throughGuess[s.Parent] || p.Locations[s.Location].Method == unwind.ByFramePointer)
	}
	for _, t := range r.tallies {
		if throughGuess[t.Stack] {
			cost.Add(t.Cost)
		}
	}
	return cost
}

// Advice returns what the user must know of a perf.data file that is not being reported on.
func Advice(p *profile.Profile, tallies []profile.Tally) []string {
	if slices.ContainsFunc(tallies, func(t profile.Tally) bool { return t.Stop == unwind.Unrecorded }) {
		return append([]string{remedies[unwind.Unrecorded]}, p.Notes...)
	}
	return p.Notes
}

// Quality prints why stacks are incomplete and what else limits the profile,
// after an empty line. It prints nothing if all is well.
func (r *Report) Quality(w io.Writer) {
	var lines []string
	for _, e := range r.endings() {
		line := fmt.Sprintf("%s of stacks are incomplete: %v", r.share(e.Cost), e.stop)
		if e.where != 0 {
			module := names.Printable(r.module(e.where))
			line += fmt.Sprintf(", most often at %s in %s", r.label(e.where, false, len(line)+len(module)+20), module)
		}
		lines = append(lines, line, "  "+cmp.Or(remedies[e.stop], "a newer unspool can say more"))
	}
	if guessed := r.guessed(); guessed.Samples > 0 {
		lines = append(lines, r.share(guessed)+" of stacks cross some code by frame pointer, which can skip a caller")
	}
	if r.profile.Lost > 0 {
		lines = append(lines, fmt.Sprintf("%d samples came faster than they could be read; lower -F, or raise ulimit -l", r.profile.Lost))
	}
	for _, note := range r.profile.Notes {
		lines = append(lines, "note: "+names.Printable(note))
	}
	if len(lines) > 0 {
		fmt.Fprintln(w)
	}
	for _, line := range lines {
		fmt.Fprintln(w, line)
	}
}
