// Package outfile writes a file that only its owner can read, and that replaces
// nothing until it is known to be wanted.
package outfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A File has a temporary name until it is committed.
type File struct {
	file      *os.File
	path      string
	temporary bool
	size      int64
}

// Create starts a file. A pipe, a character device or one of this process's
// own descriptors at path is written to as it is.
func Create(path string) (*File, error) {
	f := &File{path: path}
	info, err := os.Stat(path)
	isDescriptor := path == "/dev/stdout" || path == "/dev/stderr" || strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/self/fd/")
	switch {
	case isDescriptor || err == nil && info.Mode()&(fs.ModeCharDevice|fs.ModeNamedPipe) != 0:
		f.file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	case err != nil || info.Mode().IsRegular():
		f.file, err = os.CreateTemp(filepath.Dir(path), ".unspool-*")
		f.temporary = true
	default:
		err = errors.New("it is not a file; choose another with -o")
	}
	if err != nil {
		return nil, f.explain(err)
	}
	return f, nil
}

// explain names the file that the user asked for, and not the temporary one.
func (f *File) explain(err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return fmt.Errorf("cannot write %s: %w", f.path, err)
}

func (f *File) Write(p []byte) (int, error) {
	n, err := f.file.Write(p)
	if f.size += int64(n); err != nil {
		return n, f.explain(err)
	}
	return n, nil
}

// Size returns how many bytes have been written.
func (f *File) Size() int64 { return f.size }

// KeepOld adds ".old" to the name of the file that Commit would replace.
func (f *File) KeepOld() error {
	if !f.temporary {
		return nil
	}
	if err := os.Rename(f.path, f.path+".old"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot keep the last %s: %w", f.path, err)
	}
	return nil
}

// Commit gives the file its name. Writing can go on.
func (f *File) Commit() error {
	if !f.temporary {
		return nil
	}
	if err := os.Rename(f.file.Name(), f.path); err != nil {
		return f.explain(err)
	}
	f.temporary = false
	return nil
}

// Close closes the file, and removes it unless it was committed.
func (f *File) Close() error {
	err := f.file.Close()
	if f.temporary {
		_ = os.Remove(f.file.Name())
	}
	if err != nil {
		return f.explain(err)
	}
	return nil
}
