package source

import (
	"strings"
	"time"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/vm"
)

// A Host is the machine that events come from: this one, or one that a file was
// recorded on. Unless it says otherwise, a method is not safe for concurrent use.
type Host interface {
	// Open returns what a process has just mapped.
	Open(pid int, m *Mapping) *Binary
	// Forked and Forget say that a process has started, and has ended.
	Forked(pid, parent int)
	Forget(pid int)
	// Describe returns the events that lead to the present state of a process
	// whose start was not seen. The first is Execed.
	Describe(pid int) []Event

	// Len returns how many binaries are open, and Sweep closes those that are not needed.
	Len() int
	Sweep(needed func(*Binary) bool)

	// Read fills as much of p as it can from a process, and returns how much that was.
	Read(pid int, addr uint64, p []byte) int
	// Origin returns what the JITs of a process need of the machine.
	Origin(pid int) vm.Origin
	// CopyFromMemory rebuilds a binary whose file is gone, from a process that
	// has it mapped at addr. It may run on any goroutine.
	CopyFromMemory(binary *Binary, pid int, addr uint64) (*image.Image, error)
	// KernelSymbol names an address of the kernel. It may run on any goroutine.
	KernelSymbol(addr uint64) (image.Symbol, bool)
}

// A Binary is what a mapping holds. Every mapping of one file shares one.
type Binary struct {
	Path    string
	BuildID string // in hex, if known
	// Anonymous is set for memory that no file backs.
	Anonymous bool
	// Image is nil if there is no file, or if it could not be read; Err then
	// says why.
	Image *image.Image
	Err   error
	// Files is where the binary's debug files are.
	Files image.Files
	// Generated is set for a library that perf inject has made of a JIT's code. It
	// stands in for Image, as there is one for each function, and few are needed.
	Generated func() (*image.Image, error)

	payload *Binary
}

// At is image.Image.At for a Binary.
func (b *Binary) At(offset uint64) *Binary {
	if b.Image == nil {
		return b
	}
	im := b.Image.At(image.Offset(offset))
	if im == b.Image {
		return b
	}
	if b.payload == nil {
		b.payload = &Binary{Path: b.Path, BuildID: im.BuildID(), Image: im, Files: b.Files}
	}
	return b.payload
}

// Sweep closes and removes the binaries that are not needed, for a Host's Sweep.
func Sweep[K comparable](known map[K]*Binary, needed func(*Binary) bool) {
	for key, binary := range known {
		if !needed(binary) && (binary.payload == nil || !needed(binary.payload)) {
			if delete(known, key); binary.Image != nil {
				binary.Image.Close()
			}
		}
	}
}

// The names of memory that has no file.
const (
	AnonymousPath = "[anon]"
	VDSOPath      = "[vdso]"
)

// File returns the path of a mapping's file, or VDSOPath, or "" if it has neither.
func (m *Mapping) File() string {
	path := strings.TrimSuffix(m.Path, " (deleted)")
	if path != VDSOPath && (!strings.HasPrefix(path, "/") || path == "//anon" || path == "/dev/zero" || strings.HasPrefix(path, "/anon_hugepage")) {
		return ""
	}
	return path
}

// A Captor is a source that can be told what to capture.
type Captor interface {
	// Capture says that the samples of a process need more than the top of one
	// stack, or with nil that they no longer do. A Sink calls it from its own
	// methods, so it must not wait for the source.
	Capture(pid int, recipe capture.Recipe)
	// Hurry asks for the next samples within some time, as what they refer to may
	// not last. A Sink calls it from its own methods.
	Hurry(within time.Duration)
	// Now returns the time on the clock of the source's events.
	Now() time.Duration
}
