// Package image reads one binary: its unwind rules, symbols, source lines,
// inlined functions and code bytes. Each table is read when it is first needed.
//
// An Image knows nothing of processes. Its addresses are link-time ones.
package image

import (
	"context"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/cache"
	"github.com/unspool/unspool/internal/debuginfo"
	"github.com/unspool/unspool/internal/debuginfod"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/format/gopcln"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/mapped"
	"github.com/unspool/unspool/internal/rootfs"
	"github.com/unspool/unspool/internal/rules/cfi"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/rules/pdr"
	"github.com/unspool/unspool/unwind"
)

// An Addr is a link-time address, as objdump and nm print it.
type Addr uint64

// An Offset is a position in the binary's file.
type Offset uint64

// Files is a view of a file system, such as a container's.
type Files interface {
	// Open opens a regular file for reading.
	Open(path string) (*os.File, error)
}

// A Loader opens Images, and says where their debug files are. The zero value
// looks on this machine. It asks the debuginfod servers in DEBUGINFOD_URLS, and
// caches in UNSPOOL_CACHE_DIR or else the user's cache directory.
type Loader struct {
	// DebugDirs are searched for debug files, besides /usr/lib/debug.
	DebugDirs []string
	// Context, if set, ends downloads when it is done.
	Context context.Context

	once   sync.Once
	cache  cache.Dir
	server *debuginfod.Client
}

// An Image is an open binary. It is safe for concurrent use, up to Close.
type Image struct {
	file   *elffile.File
	arch   *arch.Arch
	finder *debuginfo.Finder
	// payload may be nil. Its origin is where it starts in the file that it is appended to.
	payload *Image
	origin  Offset
	isDart  bool
	// These are nil if arch is.
	set        *isa.Set
	analyzer   *flow.Analyzer
	stubTables []*elf.Section

	ehFrame    lazy[*cfi.Table]
	debugFrame lazy[*cfi.Table]
	goTable    lazy[*gopcln.Table]
	procedures lazy[pdr.Table]
	ownSymbols lazy[*elffile.Symbols]
	// localSymbols needs no network, so a walk can wait for it.
	localSymbols, fetchedSymbols lazy[[]*elffile.Symbols]
	stubSlots                    lazy[map[uint64]elffile.Relocation]
	lines                        lazy[*debuginfo.Index]
	variables                    sync.Map // name to Addr

	mu       sync.Mutex
	rules    map[unwind.Rule]*unwind.Rule
	problems []error
}

// Open opens a binary on this machine with the zero Loader.
func Open(path string) (*Image, error) { return new(Loader).Open(path) }

// Open opens a binary on this machine.
func (l *Loader) Open(path string) (*Image, error) {
	// Debug files are found beside the binary, and not beside a link to it.
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		if absolute, err := filepath.Abs(resolved); err == nil {
			path = filepath.ToSlash(absolute)
		}
	}
	disk, err := rootfs.Host{}.Open(path)
	if err != nil {
		return nil, err
	}
	return l.FromFile(disk, rootfs.Host{})
}

// FromFile reads a binary whose name, and every path in it, is relative to
// files. It takes disk over, also when it fails.
func (l *Loader) FromFile(disk *os.File, files Files) (*Image, error) {
	file, err := elffile.Open(disk)
	if err != nil {
		return nil, err
	}
	return l.adopt(file, files)
}

// FromMemory reads a binary that was copied out of a process, with each segment
// at its file offset. Its link-time addresses were moved up by bias there.
func (l *Loader) FromMemory(path string, data []byte, bias uint64, files Files) (*Image, error) {
	file, err := elffile.New(path, data)
	if err != nil {
		return nil, err
	}
	file.LoadedAt = bias
	return l.adopt(file, files)
}

func (l *Loader) adopt(file *elffile.File, files Files) (*Image, error) {
	if file.Type != elf.ET_EXEC && file.Type != elf.ET_DYN {
		file.Close()
		return nil, fmt.Errorf("%s is neither a program nor a shared library (its ELF type is %v)", file.Path, file.Type)
	}
	l.once.Do(func() {
		l.cache = cache.Default()
		l.server = debuginfod.FromEnvironment(l.cache)
	})
	ctx := l.Context
	if ctx == nil {
		ctx = context.Background()
	}
	return newImage(file, debuginfo.Search{Files: files, Dirs: l.DebugDirs, Server: l.server, Context: ctx, Cache: l.cache}, 0), nil
}

func newImage(file *elffile.File, search debuginfo.Search, origin Offset) *Image {
	im := &Image{file: file, origin: origin, arch: arch.ForELF(&file.FileHeader), rules: map[unwind.Rule]*unwind.Rule{}}
	search.Report = im.report
	im.finder = debuginfo.NewFinder(file, search)
	im.ehFrame.load = im.loadEHFrame
	im.debugFrame.load = im.loadDebugFrame
	im.goTable.load = im.loadGoTable
	im.ownSymbols.load = im.loadOwnSymbols
	im.localSymbols.load = im.loadLocalSymbols
	im.fetchedSymbols.load = im.loadFetchedSymbols
	im.stubSlots.load = im.loadStubSlots
	im.procedures.load = im.loadProcedures
	im.lines.load = im.finder.OpenIndex
	if im.arch != nil {
		im.startAnalyzer()
		im.findStubTables()
	}
	im.guard(func() {
		im.isDart = isDartSnapshot(file)
		im.openPayload(search)
	})
	return im
}

// Close releases the binary, and caches the debug information that was slow to
// read. Strings and Rules that the Image returned stay valid.
func (im *Image) Close() {
	if im.payload != nil {
		im.payload.Close()
	}
	if im.lines.ready() {
		im.lines.get().Close()
	}
	im.finder.Close()
	im.file.Close()
}

// Path returns the name of the binary.
func (im *Image) Path() string { return im.file.Path }

// BuildID returns the GNU build id in hex, or "".
func (im *Image) BuildID() string { return hex.EncodeToString([]byte(im.file.BuildID())) }

// Arch returns nil for a binary that can be named but not walked.
func (im *Image) Arch() *arch.Arch { return im.arch }

// AddrOf returns the address at which a byte of the file is linked.
func (im *Image) AddrOf(offset Offset) (Addr, bool) {
	addr, ok := im.file.AddrOf(uint64(offset - im.origin))
	return Addr(addr), ok
}

// Bytes returns a copy of the code or data from start up to end.
func (im *Image) Bytes(start, end Addr) ([]byte, error) {
	if end < start || uint64(end-start) > uint64(len(im.file.All())) {
		return nil, fmt.Errorf("%s has no bytes from %#x to %#x", im.Path(), start, end)
	}
	data := make([]byte, end-start)
	if err := im.file.ReadAddr(data, uint64(start)); err != nil {
		return nil, fmt.Errorf("%s: reading %#x: %w", im.Path(), start, err)
	}
	return data, nil
}

// Inspect lets unspool's own runtime plug-ins read the file, and reports whether
// it stayed whole meanwhile. It is of no use outside this module.
func (im *Image) Inspect(read func(*elffile.File)) bool {
	return im.guard(func() { read(im.file) })
}

// Changed reports whether the file has been written to since it was opened.
// Nothing that the Image says can be trusted then.
func (im *Image) Changed() bool { return im.file.Changed() }

// Problems returns what has gone wrong so far without making a call fail: a
// damaged table, or a debug file that is missing a part or is from another
// build. It holds the first few.
func (im *Image) Problems() []error {
	im.mu.Lock()
	defer im.mu.Unlock()
	return slices.Clone(im.problems)
}

func (im *Image) report(problem error) {
	const enough = 4
	im.mu.Lock()
	defer im.mu.Unlock()
	same := func(known error) bool { return known.Error() == problem.Error() }
	if len(im.problems) < enough && !slices.ContainsFunc(im.problems, same) {
		im.problems = append(im.problems, problem)
	}
}

// guard runs read, and reports whether the files stayed whole meanwhile.
func (im *Image) guard(read func()) bool {
	err := mapped.Guard(read)
	if err != nil {
		im.report(fmt.Errorf("%s: %w", im.Path(), err))
	}
	return err == nil
}

// A lazy is a table that is loaded once, and can tell whether that has happened.
type lazy[T any] struct {
	load  func() T
	once  sync.Once
	done  atomic.Bool
	value T
}

func (l *lazy[T]) get() T {
	l.once.Do(func() {
		defer l.done.Store(true)
		l.value = l.load()
	})
	return l.value
}

func (l *lazy[T]) ready() bool { return l.done.Load() }
