//go:build linux

// Package live reads what the running processes of this machine have mapped.
package live

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/cache"
	"github.com/unspool/unspool/internal/rootfs"
	"github.com/unspool/unspool/internal/source"
)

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

	view *rootfs.View
}

// Binaries opens the files that processes map. It is not safe for concurrent use.
type Binaries struct {
	loader *image.Loader
	views  rootfs.Views
	// viewOf remembers each process's view, for when it is gone by the time
	// that its mappings are read.
	viewOf map[int]*rootfs.View
	own    *rootfs.View
	known  map[string]*Binary
	// byBuildID has a path and a build id as its key.
	byBuildID map[[2]string]*Binary
}

// NewBinaries returns a Binaries that opens images with loader.
func NewBinaries(loader *image.Loader) (*Binaries, error) {
	b := &Binaries{loader: loader, viewOf: map[int]*rootfs.View{}, known: map[string]*Binary{}, byBuildID: map[[2]string]*Binary{}}
	var err error
	if b.own, err = b.views.Of(os.Getpid()); err != nil {
		return nil, fmt.Errorf("recording needs /proc: %w", err)
	}
	if _, err := b.own.Open("/"); !errors.Is(err, rootfs.ErrNotRegular) {
		b.Close()
		return nil, fmt.Errorf("recording needs the openat2 system call, of Linux 5.6 and later: %w", err)
	}
	return b, nil
}

// Close closes every Image.
func (b *Binaries) Close() {
	b.Sweep(func(*Binary) bool { return false })
	b.views.Close()
}

// Len returns how many binaries are known.
func (b *Binaries) Len() int { return len(b.known) }

// Sweep closes the binaries that are not needed any more.
func (b *Binaries) Sweep(needed func(*Binary) bool) {
	clear(b.byBuildID)
	for key, binary := range b.known {
		if !needed(binary) {
			if delete(b.known, key); binary.Image != nil {
				binary.Image.Close()
			}
		}
	}
}

// Forked says that a process starts with its parent's view.
func (b *Binaries) Forked(pid, parent int) { b.viewOf[pid] = b.viewOf[parent] }

// Forget says that a process has ended.
func (b *Binaries) Forget(pid int) { delete(b.viewOf, pid) }

func (b *Binaries) view(pid int) *rootfs.View {
	if view, err := b.views.Of(pid); err == nil {
		b.viewOf[pid] = view
	}
	if view := b.viewOf[pid]; view != nil {
		return view
	}
	return b.own // which is what the first process inherited
}

// AnonymousPath names memory that no file backs.
const AnonymousPath = "[anon]"

// Open returns what a process has just mapped. Call it soon, before the file
// can be deleted or replaced.
func (b *Binaries) Open(pid int, m *source.Mapping) *Binary {
	path := strings.TrimSuffix(m.Path, " (deleted)")
	switch {
	case path == vdsoPath:
		return b.remember(path, func() *Binary { return b.openVDSO() })
	case !strings.HasPrefix(path, "/") || path == "//anon" || path == "/dev/zero" || strings.HasPrefix(path, "/anon_hugepage"):
		return &Binary{Path: AnonymousPath, Anonymous: true}
	}

	// Most processes map the same few libraries, which then cost one system call.
	identity := [2]string{path, m.BuildID}
	if binary := b.byBuildID[identity]; binary != nil && !binary.Image.Changed() {
		return binary
	}
	view := b.view(pid)
	var firstErr error
	for _, open := range []func() (*os.File, error){
		func() (*os.File, error) { return view.Open(path) },
		func() (*os.File, error) { return rootfs.OpenMapping(pid, m.Start, m.End, path) },
		func() (*os.File, error) { return rootfs.OpenExecutable(pid, path) },
	} {
		binary, err := b.openAs(open, m, view)
		if err == nil {
			if m.BuildID != "" {
				b.byBuildID[identity] = binary
			}
			return binary
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return b.remember(fmt.Sprint("missing ", path, m.BuildID, m.Inode, m.Generation), func() *Binary {
		return &Binary{Path: path, BuildID: hex.EncodeToString([]byte(m.BuildID)), Err: firstErr, view: view}
	})
}

func (b *Binaries) remember(key string, create func() *Binary) *Binary {
	if b.known[key] == nil {
		b.known[key] = create()
	}
	return b.known[key]
}

// openAs opens a candidate, and accepts it only if it is the file that was mapped.
func (b *Binaries) openAs(open func() (*os.File, error), m *source.Mapping, view *rootfs.View) (*Binary, error) {
	disk, err := open()
	if err != nil {
		return nil, err
	}
	replaced := fmt.Errorf("%s was replaced after it was mapped", disk.Name())
	info, err := disk.Stat()
	if err != nil || m.BuildID == "" && !sameInode(disk, info, m) {
		_ = disk.Close()
		return nil, replaced
	}
	key := cache.Stamp(info)
	binary := b.known[key]
	if binary != nil {
		_ = disk.Close()
	} else {
		im, err := b.loader.FromFile(disk, view)
		if err != nil {
			return nil, err
		}
		binary = &Binary{Path: im.Path(), BuildID: im.BuildID(), Image: im}
	}
	if m.BuildID != "" && binary.BuildID != hex.EncodeToString([]byte(m.BuildID)) {
		if b.known[key] == nil {
			binary.Image.Close() // it may go by the wrong name
		}
		return nil, replaced
	}
	b.known[key] = binary
	return binary, nil
}

func sameInode(disk *os.File, info fs.FileInfo, m *source.Mapping) bool {
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || stat.Ino != m.Inode {
		return false
	}
	// File systems reuse an inode number at once, with another generation.
	const getGeneration = 0x80087601 // FS_IOC_GETVERSION
	generation, err := unix.IoctlGetInt(int(disk.Fd()), getGeneration)
	return err != nil || m.Generation == 0 || uint32(generation) == uint32(m.Generation)
}
