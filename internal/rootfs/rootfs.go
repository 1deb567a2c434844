// Package rootfs is the one place that opens files which a target names: its
// mappings, and the paths inside its binaries. A lookup stays inside the
// target's own root directory, and yields nothing but a regular file, so a
// target cannot make a privileged reader leave its container, open a device or
// block on a FIFO.
package rootfs

import (
	"errors"
	"os"
	"path"
)

// ErrNotRegular says that a path leads to a directory, device, FIFO or socket.
var ErrNotRegular = errors.New("not a regular file")

// Host is the file system as this process sees it. It is the view of a binary
// that the user named, and not a process.
type Host struct{}

// A Place is where a file may be.
type Place struct {
	Files interface {
		Open(path string) (*os.File, error)
	}
	Path string
}

// Places returns where to look for a file of another machine: in a sysroot, unless
// that is nil, and then on this machine, as qemu-user does.
func Places(sysroot *View, name string) []Place {
	if sysroot == nil {
		return []Place{{Host{}, name}}
	}
	// A cross toolchain's sysroot has its libraries in one directory.
	return []Place{{sysroot, name}, {sysroot, "/lib/" + path.Base(name)}, {Host{}, name}}
}
