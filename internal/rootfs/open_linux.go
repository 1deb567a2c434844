package rootfs

import (
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Open opens a regular file for reading.
func (Host) Open(path string) (*os.File, error) { return openAs(path, path) }

func openAs(path, name string) (*os.File, error) {
	handle, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	return upgrade(handle, err, name)
}

// IsInode reports whether f has an inode number and, unless that is zero, a generation.
func IsInode(f *os.File, inode, generation uint64) bool {
	var stat unix.Stat_t
	if unix.Fstat(int(f.Fd()), &stat) != nil || stat.Ino != inode {
		return false
	}
	// File systems reuse an inode number at once, with another generation.
	const getGeneration = unix.FS_IOC_GETFLAGS&^0xff00 | 'v'<<8 // FS_IOC_GETVERSION
	actual, err := unix.IoctlGetInt(int(f.Fd()), getGeneration)
	return err != nil || generation == 0 || uint32(actual) == uint32(generation)
}

// upgrade turns the result of opening an O_PATH handle, which touches nothing,
// into a readable file, once that is known to be harmless.
func upgrade(handle int, err error, name string) (*os.File, error) {
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if err := unix.Fstat(handle, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, &fs.PathError{Op: "open", Path: name, Err: ErrNotRegular}
	}
	// O_NONBLOCK refuses to wait for the holder of a lease.
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(handle), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Owner returns the user that a file belongs to, or -1.
func Owner(f *os.File) int {
	var stat unix.Stat_t
	if unix.Fstat(int(f.Fd()), &stat) != nil {
		return -1
	}
	return int(stat.Uid)
}
