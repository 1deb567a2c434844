// Package anyjit names and walks generated code by what its JIT has announced: in
// the GDB JIT interface, a jitdump or a perf map. It knows no runtime's heap.
//
// An announcement can be read late, or be written late, and the address may hold
// other code by then. So each protocol keeps a history of what was where, and the
// samples at one pc are grouped in sightings: stretches of time in which nothing was
// seen to change there. A sighting is one Spot. It is named if one piece of code
// fits all of it, and is judged again as more is announced.
package anyjit

import (
	"slices"
	"time"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// Module stands for all code that this package names.
const Module = "[jit]"

// A protocol is one way in which a process announces code.
type protocol interface {
	// poll reads what is new, and reports whether there was anything.
	poll() bool
	judge(s *sighting) verdict
	// close says what was lost. Nothing is asked afterwards.
	close()
}

// A verdict is what a protocol makes of a sighting.
type verdict struct {
	// piece is nil if the sighting has no name.
	piece *piece
	// certain is set if nothing that is announced later can change the piece.
	certain bool
	// contested is set if the address has had other code, which may be what ran.
	contested bool
	// late is set if announcements come long after their code.
	late bool
}

// A process is what the protocols of one share.
type process struct {
	vm.Target
	origin vm.Origin
	set    *isa.Set
	// dialect may be nil.
	dialect vm.Dialect
	rules   map[unwind.Rule]*unwind.Rule
	// looked is when the latest look began, and is on the clock of samples.
	looked time.Duration
	// following is set if the process is running while it is read.
	following bool
	// stopped is set if the look is for a thread that is stopped, and held if a
	// debugger keeps it so for as long as it takes.
	stopped, held bool
}

// A JIT is the vm.Protocol of one process.
type JIT struct {
	process
	// protocols are the most trusted first. One that has not been found is nil.
	protocols [3]protocol
	registry  registry
	found     bool
	hinted    bool
	injected  map[injection]*object

	// A look is one reading of all protocols. It serves the samples up to until.
	looks  int
	sample vm.Sample
	until  time.Duration
	// began is the time of the first look. The others are when something is next due.
	began, nextSearch, nextReview time.Duration
	// changed is when an address was last seen to get other code, and grew when
	// there was last more to read.
	changed, grew time.Duration

	sightings
}

// New returns the JIT of a process, or nil if its Origin is not known.
func New(target vm.Target) vm.Protocol {
	origin := target.Origin()
	if origin == nil {
		return nil
	}
	j := &JIT{injected: map[injection]*object{}, sightings: sightings{places: map[unwind.PC]*place{}}}
	j.process = process{Target: target, origin: origin, set: flow.SetFor(target.Arch(), 0), rules: map[unwind.Rule]*unwind.Rule{}}
	j.registry.process, j.protocols[0] = &j.process, &j.registry
	return j
}

// Identify implements vm.JIT.
func (j *JIT) Identify(f *vm.Frame) {
	if f.Dialect != nil {
		j.dialect = f.Dialect
	}
	s := j.sight(f)
	if s == nil {
		return
	}
	if f.Spot = &s.spot; s.certain {
		f.Spot = s.piece.spot(f.PC)
	}
	if f.Rule == nil && f.Walk != nil {
		f.Rule = j.rule(s)
	}
	// Where code is replaced, a sample can be told apart only if it is read soon.
	const eagerly, soon, memory = 2 * time.Millisecond, 20 * time.Millisecond, time.Second
	switch {
	case !j.following || f.Within != 0:
	case j.looked-j.changed < memory:
		f.Within = eagerly
	case j.looked-j.grew < memory || s.piece == nil:
		f.Within = soon
	}
}

// FollowsCall implements vm.Protocol. Without the code's bytes, it is enough that a
// JIT has announced it.
func (j *JIT) FollowsCall(f *vm.Frame) (follows, known bool) {
	switch s := j.sight(f); {
	case s == nil:
		return false, false
	case s.piece != nil && s.piece.code.Bytes != nil:
		_, follows = j.set.CallBefore(s.piece, f.PC.Value())
		return follows, true
	default:
		return true, s.near.Data == nil && (s.piece != nil || s.contested)
	}
}

// sight returns the sighting that a frame belongs to, or nil if the process
// announces nothing.
func (j *JIT) sight(f *vm.Frame) *sighting {
	if f.Generated != nil {
		piece := j.injectedPiece(f.Generated, f.PC.Lookup())
		if piece == nil {
			return nil
		}
		j.scratch = sighting{spot: vm.Spot{PC: f.PC}, verdict: verdict{piece: piece, certain: true}}
		return &j.scratch
	}
	if j.looks == 0 || f.Sample != j.sample && (f.Stopped || f.Time > j.until) {
		j.look(f.Sample)
	}
	if !j.found {
		if j.dialect == nil {
			return nil
		}
		if !j.hinted && (j.held || j.looked-j.began > patience) {
			j.hint()
		}
	}
	if f.Stopped {
		return j.add(f.PC, j.until)
	}
	return j.add(f.PC, f.Time)
}

func (j *JIT) hint() {
	if j.hinted = true; j.dialect.Hint() != "" {
		j.Note(j.dialect.Hint())
	}
}

func (j *JIT) look(sample vm.Sample) {
	j.sample, j.stopped, j.held = sample, sample.Stopped, sample.Stopped && sample.Time == 0
	j.looked = j.Now()
	if j.following = j.looked != 0; !j.following {
		j.looked = sample.Time
	}
	if j.looks++; j.looks == 1 {
		j.began = j.looked
	}
	if j.looked >= j.nextSearch || j.held {
		j.search()
		j.nextSearch = j.looked + min((j.looked-j.began)/4, time.Second)
	}
	j.poll()
	switch j.until = j.looked; {
	case !j.following:
		j.until += 100 * time.Millisecond // a recording may be read from a pipe, as it is made
	case j.stopped:
		j.until = j.Now() // all that has been read holds for a thread that has not run
	}
	// A killed recorder leaves the names that were known by its last review.
	if j.looked >= j.nextReview && j.following && !j.held {
		began := j.Now()
		j.review()
		j.nextReview = j.looked + max(time.Second/2, 50*(j.Now()-began))
	}
}

// search looks for the protocols that have not been found yet.
func (j *JIT) search() {
	j.registry.search()
	for i, find := range []func(*process) protocol{1: findDump, 2: findMap} {
		if j.protocols[i] == nil {
			j.protocols[i] = find(&j.process)
		}
	}
}

func (j *JIT) poll() {
	for _, p := range j.protocols {
		if p != nil && p.poll() {
			j.found, j.grew = true, j.looked
		}
	}
}

// judge asks each protocol in turn.
func (j *JIT) judge(s *sighting) (all verdict) {
	for _, p := range j.protocols {
		if p == nil {
			continue
		}
		v := p.judge(s)
		if v.piece != nil {
			return v
		}
		all.contested, all.late = all.contested || v.contested, all.late || v.late
	}
	return all
}

// Close implements vm.Protocol.
func (j *JIT) Close() {
	if j.found && !j.held {
		j.looked, j.stopped = max(j.looked, j.Now()), false
		j.poll()
		j.review()
	}
	if !j.found && j.dialect != nil && !j.hinted {
		j.hint()
	}
	if slices.ContainsFunc(j.open, func(s *sighting) bool { return s.contested }) {
		j.Note("some generated code has no name, as its address was reused and it is not known which code ran")
	}
	for _, p := range j.protocols {
		if p != nil {
			p.close()
		}
	}
	for _, o := range j.injected {
		o.close()
	}
}
