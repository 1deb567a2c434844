//go:build linux

// Package live reads what the running processes of this machine have mapped.
package live

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/cache"
	"github.com/unspool/unspool/internal/rootfs"
	"github.com/unspool/unspool/internal/source"
)

// A Host is the source.Host of this machine.
type Host struct {
	loader *image.Loader
	views  rootfs.Views
	// viewOf remembers each process's view, for when it is gone by the time
	// that its mappings are read.
	viewOf  map[int]*rootfs.View
	origins map[int]*origin
	own     *rootfs.View
	kernel  *Kernel
	known   map[string]*source.Binary
	// byBuildID has a path and a build id as its key.
	byBuildID map[[2]string]*source.Binary
}

// NewHost returns a Host that opens images with loader.
func NewHost(loader *image.Loader) (*Host, error) {
	h := &Host{loader: loader, kernel: NewKernel(), viewOf: map[int]*rootfs.View{}, known: map[string]*source.Binary{}, byBuildID: map[[2]string]*source.Binary{}}
	h.origins = map[int]*origin{}
	var err error
	if h.own, err = h.views.Of(os.Getpid()); err != nil {
		return nil, fmt.Errorf("recording needs /proc: %w", err)
	}
	if _, err := h.own.Open("/"); !errors.Is(err, rootfs.ErrNotRegular) {
		h.Close()
		return nil, fmt.Errorf("recording needs the openat2 system call, of Linux 5.6 and later: %w", err)
	}
	return h, nil
}

// Close closes every Image.
func (h *Host) Close() {
	h.Sweep(func(*source.Binary) bool { return false })
	h.views.Close()
}

// Len returns how many binaries are known.
func (h *Host) Len() int { return len(h.known) }

// Sweep closes the binaries that are not needed any more.
func (h *Host) Sweep(needed func(*source.Binary) bool) {
	clear(h.byBuildID)
	source.Sweep(h.known, needed)
}

// Forked says that a process starts with its parent's view.
func (h *Host) Forked(pid, parent int) { h.viewOf[pid] = h.viewOf[parent] }

// Forget says that a process has ended.
func (h *Host) Forget(pid int) {
	delete(h.viewOf, pid)
	delete(h.origins, pid)
}

func (h *Host) view(pid int) *rootfs.View {
	if view, err := h.views.Of(pid); err == nil {
		h.viewOf[pid] = view
	}
	if view := h.viewOf[pid]; view != nil {
		return view
	}
	return h.own // which is what the first process inherited
}

// Open returns what a process has just mapped. Call it soon, before the file
// can be deleted or replaced.
func (h *Host) Open(pid int, m *source.Mapping) *source.Binary {
	path := m.File()
	switch path {
	case source.VDSOPath:
		return h.remember(path, h.openVDSO)
	case "":
		if m.Path != "[vsyscall]" {
			h.Origin(pid) // while it can be asked
		}
		return &source.Binary{Path: source.AnonymousPath, Anonymous: true}
	}

	// Most processes map the same few libraries, which then cost one system call.
	identity := [2]string{path, m.BuildID}
	if binary := h.byBuildID[identity]; binary != nil && !binary.Image.Changed() {
		return binary
	}
	view := h.view(pid)
	var firstErr error
	for _, open := range []func() (*os.File, error){
		func() (*os.File, error) { return view.Open(path) },
		func() (*os.File, error) { return rootfs.OpenMapping(pid, m.Start, m.End, path) },
		func() (*os.File, error) { return rootfs.OpenExecutable(pid, path) },
	} {
		binary, err := h.openAs(open, m, view)
		if err == nil {
			if m.BuildID != "" {
				h.byBuildID[identity] = binary
			}
			return binary
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return h.remember(fmt.Sprint("missing ", path, m.BuildID, m.Inode, m.Generation), func() *source.Binary {
		return &source.Binary{Path: path, BuildID: hex.EncodeToString([]byte(m.BuildID)), Err: firstErr, Files: view}
	})
}

func (h *Host) remember(key string, create func() *source.Binary) *source.Binary {
	if h.known[key] == nil {
		h.known[key] = create()
	}
	return h.known[key]
}

// openAs opens a candidate, and accepts it only if it is the file that was mapped.
func (h *Host) openAs(open func() (*os.File, error), m *source.Mapping, view *rootfs.View) (*source.Binary, error) {
	disk, err := open()
	if err != nil {
		return nil, err
	}
	replaced := fmt.Errorf("%s was replaced after it was mapped", disk.Name())
	info, err := disk.Stat()
	if err != nil || m.BuildID == "" && !rootfs.IsInode(disk, m.Inode, m.Generation) {
		_ = disk.Close()
		return nil, replaced
	}
	key := cache.Stamp(info)
	binary := h.known[key]
	if binary != nil {
		_ = disk.Close()
	} else {
		im, err := h.loader.FromFile(disk, view)
		if err != nil {
			return nil, err
		}
		binary = &source.Binary{Path: im.Path(), BuildID: im.BuildID(), Image: im}
	}
	if m.BuildID != "" && binary.BuildID != hex.EncodeToString([]byte(m.BuildID)) {
		if h.known[key] == nil {
			binary.Image.Close() // it may go by the wrong name
		}
		return nil, replaced
	}
	h.known[key] = binary
	return binary, nil
}
