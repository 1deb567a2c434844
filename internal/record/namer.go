package record

import (
	"slices"
	"sync"
	"time"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/profile"
)

// A sample is on disk within a second: it waits up to source.TickPeriod in the
// source, and then up to twice debugPatience for its names.
const debugPatience = 150 * time.Millisecond

// A namer names new locations and flushes the profile, on its own goroutine.
type namer struct {
	out     *profile.Writer
	host    source.Host
	failed  func()
	woken   chan struct{} // closed to finish
	stopped chan struct{}

	mu      sync.Mutex
	modules []*moduleNames
	noted   map[string]bool
}

func startNamer(out *profile.Writer, host source.Host, failed func()) *namer {
	n := &namer{
		out: out, host: host, failed: sync.OnceFunc(failed),
		woken: make(chan struct{}, 1), stopped: make(chan struct{}), noted: map[string]bool{},
	}
	go n.run()
	return n
}

func (n *namer) addModule(id profile.ModuleID, m profile.Module, im *image.Image) *moduleNames {
	names := newModuleNames(n.out, id, m, im, n.host)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.modules = append(n.modules, names)
	return names
}

// note adds a note to the profile, once.
func (n *namer) note(text string) {
	const enough = 100
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.noted[text] && len(n.noted) < enough {
		n.noted[text] = true
		n.out.AddNote(text)
	}
}

func (n *namer) run() {
	defer close(n.stopped)
	for range n.woken {
		n.namePending()
		n.flush()
	}
	for n.namePending() {
		n.flush()
	}
}

// wake has the namer name and flush what there is, as soon as it is free.
func (n *namer) wake() {
	select {
	case n.woken <- struct{}{}:
	default:
	}
}

func (n *namer) flush() {
	if n.out.Flush() != nil {
		n.failed()
	}
}

// namePending reports whether some debug information is still being loaded.
func (n *namer) namePending() (loading bool) {
	// Samples must reach the disk even if naming takes long.
	done := make(chan struct{})
	defer close(done)
	defer time.AfterFunc(2*debugPatience, func() { n.keepFlushing(done) }).Stop()

	n.mu.Lock()
	modules := slices.Clone(n.modules)
	n.mu.Unlock()
	modules = slices.DeleteFunc(modules, func(m *moduleNames) bool { return !m.prepare() })
	deadline := time.Now().Add(debugPatience)
	for _, m := range modules {
		loading = m.name(deadline) || loading
		for _, problem := range m.problems() {
			n.note(problem.Error())
		}
	}
	return loading
}

func (n *namer) keepFlushing(done <-chan struct{}) {
	for {
		n.flush()
		select {
		case <-done:
			return
		case <-time.After(source.TickPeriod):
		}
	}
}

// finish names all that is left.
func (n *namer) finish() {
	close(n.woken)
	<-n.stopped
}
