// Package cache keeps files that are slow to make or fetch, in a directory of
// bounded size that only its owner can read. It does not know what they hold.
package cache

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// DefaultLimit is the size past which the least recently used files go.
const DefaultLimit = 4 << 30

// suffix marks the files that the cache may delete.
const suffix = ".cached"

// A Dir is a cache directory. It is created by the first Put.
type Dir struct {
	Path  string
	Limit int64
}

// Default returns the cache named by UNSPOOL_CACHE_DIR, or else the user's. Its
// Path is "" if there is neither.
func Default() Dir {
	path := os.Getenv("UNSPOOL_CACHE_DIR")
	if base, err := os.UserCacheDir(); path == "" && err == nil {
		path = filepath.Join(base, "unspool")
	}
	return Dir{path, DefaultLimit}
}

// root opens the directory, unless someone else could have filled it. That is
// so under sudo, when HOME is kept.
func (d Dir) root() (*os.Root, error) {
	root, err := os.OpenRoot(d.Path)
	if err != nil {
		return nil, err
	}
	if info, err := root.Stat("."); err != nil || !owned(info) || writableByAll(info) {
		_ = root.Close()
		return nil, fmt.Errorf("the cache %s can be written by another user", d.Path)
	}
	return root, nil
}

// create makes the directory, but not inside another user's home.
func (d Dir) create() error {
	if d.Path == "" {
		return errors.New("there is no cache directory; set UNSPOOL_CACHE_DIR")
	}
	for dir := d.Path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil {
			if os.Geteuid() == 0 && !owned(info) {
				return fmt.Errorf("the cache %s would be inside another user's directory", d.Path)
			}
			break
		}
	}
	return os.MkdirAll(d.Path, 0o700)
}

// Get opens an entry, and marks it as used.
func (d Dir) Get(name string) (*os.File, error) {
	root, err := d.root()
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// The modification time stays, as it is part of the entry's Stamp.
	_ = root.Chtimes(name+suffix, time.Now(), time.Time{})
	return root.Open(name + suffix)
}

// Read returns the whole of an entry.
func (d Dir) Read(name string) ([]byte, error) {
	f, err := d.Get(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return data, err
}

// Put stores what write produces. Readers see all of an entry or none of it.
func (d Dir) Put(name string, write func(io.Writer) error) error {
	if err := d.create(); err != nil {
		return err
	}
	root, err := d.root()
	if err != nil {
		return err
	}
	defer root.Close()
	// A partial file that a crash leaves is evicted like any other.
	partial := "partial-" + rand.Text() + suffix
	f, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(write(f), f.Close()); err == nil {
		err = root.Rename(partial, name+suffix)
	}
	if err != nil {
		_ = root.Remove(partial)
		return err
	}
	d.evict(root, name+suffix)
	return nil
}

func (d Dir) evict(root *os.Root, keep string) {
	entries, _ := fs.ReadDir(root.FS(), ".")
	var files []fs.FileInfo
	var total int64
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasSuffix(entry.Name(), suffix) {
			files, total = append(files, info), total+info.Size()
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return lastUse(a).Compare(lastUse(b)) })
	for _, file := range files {
		if total > d.Limit && file.Name() != keep && root.Remove(file.Name()) == nil {
			total -= file.Size()
		}
	}
}
