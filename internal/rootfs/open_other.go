//go:build !linux

package rootfs

import (
	"io/fs"
	"os"
)

// Open opens a regular file for reading.
func (Host) Open(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: path, Err: ErrNotRegular}
	}
	return os.Open(path)
}

// IsInode is false, as no file here is one of a Linux machine's.
func IsInode(*os.File, uint64, uint64) bool { return false }

// A View is the file system under a directory.
type View struct{ root *os.Root }

// Dir returns the View whose root is a directory, such as a sysroot.
func Dir(path string) (*View, error) {
	root, err := os.OpenRoot(path)
	return &View{root}, err
}

// Open opens a regular file for reading.
func (v *View) Open(path string) (*os.File, error) {
	if info, err := v.root.Stat("./" + path); err == nil && !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: path, Err: ErrNotRegular}
	}
	return v.root.Open("./" + path)
}

// Close ends a View.
func (v *View) Close() { _ = v.root.Close() }

// OpenUnlinked is Open for a path that must not end in a symbolic link.
func (v *View) OpenUnlinked(path string) (*os.File, error) {
	if info, err := v.root.Lstat("./" + path); err == nil && !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: path, Err: ErrNotRegular}
	}
	return v.Open(path)
}

// Owner is zero, as the users here are not those of a Linux machine.
func Owner(*os.File) int { return 0 }
