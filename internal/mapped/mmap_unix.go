//go:build unix

package mapped

import (
	"os"

	"golang.org/x/sys/unix"
)

// File maps the first size bytes of f. The mapping outlives f.
func File(f *os.File, size int) ([]byte, error) {
	return unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ, unix.MAP_PRIVATE)
}

// Buffer returns zeroed memory that does not count toward the collector's
// pacing, and costs nothing until it is written.
func Buffer(size int) ([]byte, error) {
	buffer, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		preferHugePages(buffer)
	}
	return buffer, err
}

// Free releases the result of File or Buffer.
func Free(data []byte) error { return unix.Munmap(data) }

// Prefetch asks for pages of a mapped file to be read ahead of their use.
func Prefetch(pages []byte) { _ = unix.Madvise(pages, unix.MADV_WILLNEED) }
