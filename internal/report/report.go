// Package report prints what a profile says, for people and as JSON.
package report

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// A Report is a view of some of a profile's samples. Its methods leave write
// errors to the caller, who passes a writer that remembers them.
type Report struct {
	// Width is the length past which a line's name is shortened, or zero.
	Width int

	profile  *profile.Profile
	tallies  []profile.Tally
	tree     *profile.CallTree
	total    profile.Cost
	complete profile.Cost
}

// New returns the Report of some tallies of p.
func New(p *profile.Profile, tallies []profile.Tally) *Report {
	r := &Report{profile: p, tallies: tallies, tree: p.CallTree(tallies)}
	for _, t := range tallies {
		if r.total.Add(t.Cost); t.Stop == unwind.Root {
			r.complete.Add(t.Cost)
		}
	}
	return r
}

// Empty reports whether there are no samples.
func (r *Report) Empty() bool { return r.total.Samples == 0 }

// Percent returns the share that a cost has of the whole.
func (r *Report) Percent(c profile.Cost) float64 {
	return 100 * float64(c.Weight) / float64(max(1, r.total.Weight))
}

// share never rounds to all or to none unless that is exact.
func (r *Report) share(c profile.Cost) string {
	share, samples := r.Percent(c), c.Samples
	switch {
	case samples == r.total.Samples:
		return "100%"
	case share < 0.1 && samples > 0:
		return "<0.1%"
	}
	return fmt.Sprintf("%.1f%%", min(share, 99.9))
}

// Heading prints one line on what was recorded.
func (r *Report) Heading(w io.Writer) {
	p := r.profile
	event := names.Printable(p.Event)
	if !p.Kernel {
		event += ", user space only"
	}
	if p.Sampler != "" {
		event += ", " + names.Printable(p.Sampler) + " sampler"
	}
	fmt.Fprintf(w, "%d samples (%s) in %v, %d lost", r.total.Samples, event, p.Duration.Round(time.Millisecond), p.Lost)
	if !r.Empty() {
		fmt.Fprintf(w, "; %s of stacks complete", r.share(r.complete))
	}
	fmt.Fprintln(w)
}

// Incomplete returns what stands at the root of a stack that ended early.
func Incomplete(stop unwind.Stop) string { return "[incomplete: " + stop.String() + "]" }

func (r *Report) module(id profile.FunctionID) string {
	if id == 0 {
		return ""
	}
	return r.profile.Modules[r.profile.Functions[id].Module].Name()
}

// label returns a function's name for a line that has used some columns.
func (r *Report) label(id profile.FunctionID, inlined bool, used int) string {
	const leastRoom = 24
	var suffix string
	if inlined {
		suffix = " [inlined]"
	}
	f := &r.profile.Functions[id]
	name := names.Printable(f.Name())
	if room := max(leastRoom, r.Width-used-len(suffix)); r.Width > 0 && utf8.RuneCountInString(name) > room {
		name = clip(names.Printable(names.Brief(f.Symbol)), room)
	}
	return name + suffix
}

func clip(text string, room int) string {
	if runes := []rune(text); len(runes) > room {
		return string(runes[:room-1]) + "…"
	}
	return text
}

func pad(text string, width int) string {
	return text + strings.Repeat(" ", max(0, width-utf8.RuneCountInString(text)))
}
