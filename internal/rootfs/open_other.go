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
