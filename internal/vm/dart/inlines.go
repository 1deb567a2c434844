package dart

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/unspool/unspool/internal/vm"
)

// An inliner asks the VM service about the optimized code that samples are in. It does
// so on a goroutine of its own, as an answer takes many milliseconds.
type inliner struct {
	*service
	codeClassID string
	// stopped is how long the latest lists of code took.
	stopped time.Duration

	mu sync.Mutex
	// asked has nil for code that there is no answer about.
	asked   map[*vm.Code]*object
	waiting []*vm.Code
	// failure is the last of so many in a row.
	failure  error
	failures int
}

// positions is vm.Dialect's Inlines.
func (in *inliner) positions(code *vm.Code) func(uint64) []vm.Position {
	in.mu.Lock()
	defer in.mu.Unlock()
	answer, known := in.asked[code]
	if !known {
		in.asked[code], in.waiting = nil, append(in.waiting, code)
	}
	if answer == nil {
		return nil
	}
	return func(addr uint64) []vm.Position {
		positions := []vm.Position{{Function: code.Function, File: code.Function.File}}
		for _, f := range answer.inlinedAt(addr - code.Start) {
			positions = append(positions, vm.Position{Function: f, File: f.File})
		}
		slices.Reverse(positions)
		return positions
	}
}

// inlinedAt returns the functions at an offset of some code, outermost first.
func (o *object) inlinedAt(offset uint64) (functions []vm.Function) {
	for _, interval := range o.Intervals {
		if len(interval) < 3 || offset < interval[0] || offset > interval[1] {
			continue
		}
		for _, index := range interval[3:] {
			if index >= uint64(len(o.Inlined)) {
				return nil
			}
			f, _ := parseName(o.Inlined[index].mapName())
			functions = append(functions, f)
		}
		break
	}
	return functions
}

// mapName spells a function as the perf map does, so that it adds up with its own code.
func (o *object) mapName() string {
	name, class, library := "", "::", ""
	for ; o != nil; o = cmp.Or(o.Owner, o.Library) {
		switch own := cmp.Or(o.VMName, o.Name); o.Type {
		case "@Function":
			name = "_" + strings.ReplaceAll(own, ":", "_") + name
		case "@Class":
			class = own
		case "@Library":
			library = own
		}
	}
	if library != "" {
		library += "_"
	}
	return library + class + name
}

// run rests in proportion to how long it has stopped the program.
func (in *inliner) run() {
	const shortest, restPerStop = 100 * time.Millisecond, 4
	for rest := shortest; ; {
		select {
		case <-in.ctx.Done():
			return
		case <-time.After(rest):
		}
		in.stopped = 0
		in.askAll()
		rest = max(shortest, restPerStop*in.stopped)
	}
}

func (in *inliner) askAll() {
	in.mu.Lock()
	batch := slices.Clone(in.waiting)
	in.mu.Unlock()
	if len(batch) == 0 {
		return
	}
	isolates, err := in.isolates()
	slices.SortFunc(isolates, func(a, b isolate) int { return cmp.Compare(a.Group, b.Group) })
	answered := false
	for _, of := range slices.CompactFunc(isolates, func(a, b isolate) bool { return a.Group == b.Group }) {
		err = in.ask(of, batch)
		answered = answered || err == nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.failure, in.failures = err, in.failures+1; answered {
		in.waiting, in.failures = in.waiting[len(batch):], 0
	}
}

func (in *inliner) ask(of isolate, batch []*vm.Code) (err error) {
	if in.codeClassID == "" {
		if in.codeClassID, err = in.codeClass(of); err != nil {
			return err
		}
	}
	began := time.Now()
	all, err := in.instances(of, in.codeClassID)
	in.stopped += time.Since(began)
	// An id is "code/TIME-ADDRESS".
	byStart := map[string]string{}
	for _, o := range all {
		if _, start, ok := strings.Cut(o.ID, "-"); ok && o.Optimized {
			byStart[start] = o.ID
		}
	}
	for _, code := range batch {
		if id := byStart[fmt.Sprintf("%x", code.Start)]; id != "" {
			if answer, err := in.object(of, id); err == nil && answer.describes(code) {
				in.mu.Lock()
				in.asked[code] = &answer
				in.mu.Unlock()
			}
		}
	}
	return err
}

// describes is false if the address has got other code since the sample.
func (o *object) describes(code *vm.Code) bool {
	f, _ := parseName(o.Function.mapName())
	return o.End == fmt.Sprintf("%x", code.End) && f == code.Function
}

// problem says why the service keeps failing. It is slow to start, and ends with the program.
func (in *inliner) problem() error {
	const patience = 50
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.failures < patience {
		return nil
	}
	return in.failure
}
