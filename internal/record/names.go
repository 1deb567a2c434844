package record

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/profile"
)

// A request is a location that needs a name.
type request struct {
	id      profile.LocationID
	addr    image.Addr
	running bool // a sample caught the instruction there running
}

// moduleNames names the locations of one module. Apart from request, its
// methods belong to the namer's goroutine.
type moduleNames struct {
	out    *profile.Writer
	id     profile.ModuleID
	module profile.Module
	image  *image.Image
	// kernel is set for the kernel's module.
	kernel source.Host

	mu      sync.Mutex
	pending []request
	// rough counts the pending requests that have been named by symbol alone.
	rough int

	// batch is being prepared, until ready is closed.
	batch      []request
	batchRough bool
	ready      chan struct{}

	functions map[image.Decl]*function
	pieces    map[pieceKey]*piece
	frames    []image.Frame
}

type function struct {
	id     profile.FunctionID
	symbol string
}

type pieceKey struct {
	start    image.Addr
	function profile.FunctionID
}

type piece struct {
	id       profile.CodeID
	hasBytes bool
}

func newModuleNames(out *profile.Writer, id profile.ModuleID, m profile.Module, im *image.Image, host source.Host) *moduleNames {
	names := &moduleNames{out: out, id: id, module: m, image: im, functions: map[image.Decl]*function{}, pieces: map[pieceKey]*piece{}}
	if m.Kind == profile.Kernel {
		names.kernel = host
	}
	return names
}

func (m *moduleNames) request(id profile.LocationID, addr uint64, running bool) {
	if m.image != nil || m.kernel != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.pending = append(m.pending, request{id, image.Addr(addr), running})
	}
}

// prepare starts to load what the pending requests need, unless a batch is
// still loading. It reports whether there is a batch.
func (m *moduleNames) prepare() bool {
	if m.batch != nil {
		return true
	}
	m.mu.Lock()
	m.batch, m.batchRough, m.pending, m.rough = m.pending, false, nil, 0
	m.mu.Unlock()
	if m.batch == nil {
		return false
	}
	slices.SortFunc(m.batch, func(a, b request) int { return cmp.Compare(a.addr, b.addr) })
	addrs := make([]image.Addr, len(m.batch))
	for i, r := range m.batch {
		addrs[i] = r.addr
	}
	ready := make(chan struct{})
	m.ready = ready
	go func() {
		defer close(ready)
		if m.kernel != nil {
			m.kernel.KernelSymbol(uint64(addrs[0]))
			m.kernel.KernelSymbol(uint64(addrs[len(addrs)-1])) // which may be in a module
		} else if !m.image.Changed() {
			m.image.Prepare(addrs)
		}
	}()
	return true
}

// name names the batch, and reports whether there is more to do. If the debug
// information is not there by the deadline, symbols stand in for it, so that a
// recorder which is killed meanwhile still leaves names.
func (m *moduleNames) name(deadline time.Time) (more bool) {
	loaded := m.await(deadline)
	m.mu.Lock()
	waiting := m.pending[m.rough:]
	if !loaded {
		m.rough = len(m.pending)
	}
	more = !loaded || len(m.pending) > 0
	m.mu.Unlock()

	switch {
	case m.image != nil && m.image.Changed():
	case loaded:
		m.nameAll(m.batch, true)
	case m.image != nil:
		if !m.batchRough {
			m.nameAll(m.batch, false)
		}
		m.nameAll(waiting, false)
		m.batchRough = true
	}
	if loaded {
		m.batch = nil
	}
	return more
}

func (m *moduleNames) await(deadline time.Time) bool {
	timeout := time.NewTimer(time.Until(deadline))
	defer timeout.Stop()
	select {
	case <-m.ready:
	case <-timeout.C:
	}
	select {
	case <-m.ready:
		return true
	default:
		return false
	}
}

func (m *moduleNames) problems() []error {
	if m.image == nil {
		return nil
	}
	if m.image.Changed() {
		return []error{fmt.Errorf("%s was overwritten during the recording, so some of its frames have no names", m.module.Path)}
	}
	return m.image.Problems()
}

func (m *moduleNames) symbol(addr image.Addr) (image.Symbol, bool) {
	if m.kernel == nil {
		return m.image.Symbol(addr)
	}
	return m.kernel.KernelSymbol(uint64(addr))
}

func (m *moduleNames) nameAll(requests []request, withDebugInfo bool) {
	withDebugInfo = withDebugInfo && m.image != nil
	for _, r := range requests {
		symbol, found := m.symbol(r.addr)
		if m.frames = m.frames[:0]; withDebugInfo {
			m.frames = m.image.Frames(m.frames, r.addr)
		} else if found {
			m.frames = append(m.frames, image.Frame{Function: symbol.Name, Decl: symbol.Decl()})
		}
		if len(m.frames) == 0 {
			continue
		}
		if !found {
			symbol.Start = r.addr
		}
		frames := make([]profile.Frame, len(m.frames))
		for i := range frames {
			f := &m.frames[i]
			frames[i] = profile.Frame{Function: m.function(f.Decl, symbol, i == len(frames)-1), File: f.File, Line: f.Line}
		}
		var code profile.CodeID
		if found {
			code = m.code(symbol, frames[len(frames)-1].Function, r.running && withDebugInfo && m.out.KeepsBytes())
		}
		m.out.SetFrames(r.id, code, frames)
	}
}

// function returns the source function of a frame in some code.
func (m *moduleNames) function(decl image.Decl, code image.Symbol, outermost bool) profile.FunctionID {
	if decl.Name == "" {
		decl = image.Decl{Name: profile.Unnamed(m.module.Path, uint64(code.Start))}
	}
	if decl.File != "" {
		decl.File = path.Clean(decl.File) // units reach one header by many paths
	}
	f := m.functions[decl]
	symbol := decl.Name
	if outermost && code.Name != decl.Name && isBetterName(names.Original(code.Name), decl.Name) {
		symbol = names.Original(code.Name)
	}
	if f == nil {
		f = &function{m.out.AddFunction(profile.Function{Symbol: symbol, Module: m.id, File: decl.File, Line: decl.Line}), symbol}
		m.functions[decl] = f
	} else if f.symbol == decl.Name && symbol != decl.Name {
		f.symbol = symbol
		m.out.SetSymbol(f.id, symbol)
	}
	return f.id
}

// isBetterName reports whether a symbol is a better name for a function than
// the one in DWARF: a mangled name for a bare "operator()", or "malloc" for
// "__GI___libc_malloc". Any other symbol may be that of a different function,
// which the linker folded into this one.
func isBetterName(symbol, declared string) bool {
	return symbol != "" && (strings.HasPrefix(symbol, "_Z") && !strings.HasPrefix(declared, "_Z") ||
		strings.HasPrefix(declared, "_") && strings.HasSuffix(declared, symbol))
}

func (m *moduleNames) code(symbol image.Symbol, function profile.FunctionID, keepBytes bool) profile.CodeID {
	key := pieceKey{symbol.Start, function}
	p := m.pieces[key]
	if p == nil {
		p = &piece{id: m.out.AddCode(profile.Code{Function: function, Symbol: symbol.Name, Start: uint64(symbol.Start), End: uint64(symbol.End)})}
		m.pieces[key] = p
	}
	if keepBytes && !p.hasBytes && symbol.End-symbol.Start <= profile.MaxCodeBytes {
		p.hasBytes = true
		if instructions, err := m.image.Bytes(symbol.Start, symbol.End); err == nil {
			m.out.SetBytes(p.id, instructions)
		}
	}
	return p.id
}
