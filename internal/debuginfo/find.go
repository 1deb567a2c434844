// Package debuginfo finds the debug files of a binary, and answers from their
// DWARF which source lines and inlined calls an address belongs to.
package debuginfo

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path"
	"sync"

	"github.com/ulikunitz/xz"

	"github.com/unspool/unspool/internal/cache"
	"github.com/unspool/unspool/internal/debuginfod"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/rootfs"
)

// systemDir is where distributions install debug files.
const systemDir = "/usr/lib/debug"

// Files is a view of a file system.
type Files interface {
	Open(path string) (*os.File, error)
}

// A Search says where debug files may be.
type Search struct {
	// Files resolves the paths that the binary names.
	Files Files
	// Dirs are this machine's own directories of debug files.
	Dirs []string
	// Server may be nil. Downloads end when Context does.
	Server  *debuginfod.Client
	Context context.Context
	Cache   cache.Dir
	// Report is told of each file that was found but cannot be used.
	Report func(error)
}

// A Finder finds the files that go with one binary, and owns them. It is safe
// for concurrent use.
type Finder struct {
	Search
	binary *elffile.File

	// Local returns the file that holds the binary's debug sections, without
	// using the network. That may be the binary itself, or nil.
	Local func() *elffile.File
	// Any is Local, but goes on to ask debuginfod.
	Any func() *elffile.File
	// Mini returns the symbols that are embedded as MiniDebugInfo, or nil.
	Mini func() *elffile.File

	mu     sync.Mutex
	opened []*elffile.File
}

// NewFinder returns the Finder of a binary. It looks for nothing yet.
func NewFinder(binary *elffile.File, search Search) *Finder {
	f := &Finder{Search: search, binary: binary}
	f.Local = sync.OnceValue(f.findLocal)
	f.Mini = sync.OnceValue(f.unpackMini)
	f.Any = sync.OnceValue(func() *elffile.File {
		if local := f.Local(); local != nil {
			return local
		}
		return f.fetch(binary.BuildID())
	})
	return f
}

// Close closes every file that was found.
func (f *Finder) Close() {
	for _, file := range f.opened {
		file.Close()
	}
}

func (f *Finder) findLocal() *elffile.File {
	if f.binary.Section(".debug_info") != nil {
		return f.binary
	}
	if found := f.byBuildID(f.binary.BuildID()); found != nil {
		return found
	}
	return f.byDebugLink()
}

// accept keeps a file that was just opened if matches says that it is right.
func (f *Finder) accept(disk *os.File, err error, matches func(*elffile.File) bool) *elffile.File {
	var file *elffile.File
	if err == nil {
		file, err = elffile.Open(disk)
	}
	if err == nil && !matches(file) {
		err = fmt.Errorf("%s is from another build, and was not used", file.Path)
		file.Close()
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			f.Report(err)
		}
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.opened = append(f.opened, file)
	return file
}

func (f *Finder) try(files Files, name string, matches func(*elffile.File) bool) *elffile.File {
	disk, err := files.Open(name)
	return f.accept(disk, err, matches)
}

func hasBuildID(id string) func(*elffile.File) bool {
	return func(file *elffile.File) bool { return file.BuildID() == id }
}

func (f *Finder) byBuildID(id string) *elffile.File {
	if len(id) < 2 {
		return nil
	}
	digits := hex.EncodeToString([]byte(id))
	name := path.Join(".build-id", digits[:2], digits[2:]+".debug")
	if found := f.try(f.Files, path.Join(systemDir, name), hasBuildID(id)); found != nil {
		return found
	}
	// The name is made of hex digits, so it is safe outside the target's view.
	for _, dir := range append([]string{systemDir}, f.Dirs...) {
		if found := f.try(rootfs.Host{}, path.Join(dir, name), hasBuildID(id)); found != nil {
			return found
		}
	}
	if f.Server != nil {
		if disk, err := f.Server.Cached(id); err == nil {
			return f.accept(disk, nil, hasBuildID(id))
		}
	}
	return nil
}

func (f *Finder) fetch(id string) *elffile.File {
	if f.Server == nil || id == "" {
		return nil
	}
	disk, err := f.Server.Fetch(f.Context, id)
	return f.accept(disk, err, hasBuildID(id))
}

func (f *Finder) byDebugLink() *elffile.File {
	r := f.binary.Reader(f.binary.Raw(f.binary.Section(".gnu_debuglink")))
	name := path.Base(r.CString())
	r.Skip(-uint64(r.Pos) % 4)
	checksum := r.U32()
	if r.Failed() {
		return nil
	}
	matches := func(file *elffile.File) bool {
		if file.BuildID() != "" && f.binary.BuildID() != "" {
			return file.BuildID() == f.binary.BuildID()
		}
		return crc32.ChecksumIEEE(file.All()) == checksum
	}
	dir := path.Dir(f.binary.Path)
	for _, candidate := range []string{path.Join(dir, name), path.Join(dir, ".debug", name), path.Join(systemDir, dir, name)} {
		if candidate == f.binary.Path {
			continue
		}
		if found := f.try(f.Files, candidate, matches); found != nil {
			return found
		}
	}
	for _, dir := range f.Dirs {
		if found := f.try(rootfs.Host{}, path.Join(dir, name), matches); found != nil {
			return found
		}
	}
	return nil
}

// supplementLink reads which file dwz moved shared entries to, from the GNU
// section or the standard one. In that file itself, only the id is set.
func supplementLink(file *elffile.File) (name, id string) {
	if link, _ := file.Contents(file.Section(".gnu_debugaltlink")); link != nil {
		r := file.Reader(link)
		return r.CString(), string(r.Bytes(uint64(r.Len())))
	}
	link, _ := file.Contents(file.Section(".debug_sup"))
	r := file.Reader(link)
	r.Skip(3) // a version, and whether this file is the supplement
	return r.CString(), string(r.Bytes(r.ULEB()))
}

// supplement finds the file that a debug file shares with others. If it has
// none, the result is nil and so is the error.
func (f *Finder) supplement(debug *elffile.File) (*elffile.File, error) {
	name, id := supplementLink(debug)
	if name == "" {
		return nil, nil
	}
	matches := func(file *elffile.File) bool {
		_, own := supplementLink(file)
		return file.BuildID() == id || own == id
	}
	candidate := name
	if !path.IsAbs(name) {
		candidate = path.Dir(debug.Path) + "/" + name
	}
	found := f.try(f.Files, candidate, matches)
	if found == nil {
		found = f.try(f.Files, path.Join(path.Dir(debug.Path), path.Base(name)), matches)
	}
	if found == nil {
		found = f.byBuildID(id)
	}
	if found == nil {
		found = f.fetch(id)
	}
	if found == nil {
		return nil, fmt.Errorf("%s, which holds some of the names of %s, was not found", name, debug.Path)
	}
	return found, nil
}

func (f *Finder) unpackMini() *elffile.File {
	const maxSize = 256 << 20 // it holds only function symbols
	packed := f.binary.Raw(f.binary.Section(".gnu_debugdata"))
	if packed == nil {
		return nil
	}
	var data []byte
	r, err := xz.NewReader(bytes.NewReader(packed))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, maxSize))
	}
	var mini *elffile.File
	if err == nil {
		mini, err = elffile.New(".gnu_debugdata", data)
	}
	if err != nil || mini.BuildID() != "" && mini.BuildID() != f.binary.BuildID() || mini.Type == elf.ET_REL {
		f.Report(fmt.Errorf("%s: its MiniDebugInfo is damaged, or from another build", f.binary.Path))
		return nil
	}
	return mini
}
