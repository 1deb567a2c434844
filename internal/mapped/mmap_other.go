//go:build !unix

package mapped

import "os"

// File reads the first size bytes of f.
func File(f *os.File, size int) ([]byte, error) {
	data := make([]byte, size)
	_, err := f.ReadAt(data, 0)
	return data, err
}

// Buffer returns zeroed memory.
func Buffer(size int) ([]byte, error) { return make([]byte, size), nil }

// Free releases the result of File or Buffer.
func Free([]byte) error { return nil }

// Prefetch has nothing to do, as File has read everything.
func Prefetch([]byte) {}
