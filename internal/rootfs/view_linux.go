package rootfs

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A View is the file system as one process saw it. It outlives the process.
type View struct {
	root *os.File
}

// Views hands out one View for each distinct root directory. The zero value is
// ready.
type Views struct {
	known map[rootID]*View
}

type rootID struct{ mount, device, inode uint64 }

// Of returns the view that a running process has now.
func (vs *Views) Of(pid int) (*View, error) {
	path := fmt.Sprintf("/proc/%d/root", pid)
	fd, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_MNT_ID, &stat); err != nil {
		_ = unix.Close(fd)
		return nil, &os.PathError{Op: "statx", Path: path, Err: err}
	}
	id := rootID{stat.Mnt_id, unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}
	if view := vs.known[id]; view != nil {
		return view, unix.Close(fd)
	}
	if vs.known == nil {
		vs.known = map[rootID]*View{}
	}
	vs.known[id] = &View{os.NewFile(uintptr(fd), path)}
	return vs.known[id], nil
}

// Close ends every View.
func (vs *Views) Close() {
	for _, view := range vs.known {
		_ = view.root.Close()
	}
	vs.known = nil
}

// Open opens a regular file for reading. Symbolic links and ".." resolve as
// they would for the process, and never above its root.
func (v *View) Open(path string) (*os.File, error) { return v.open(path, 0) }

// OpenUnlinked is Open for a path that must not end in a symbolic link, as anyone
// can plant one in /tmp.
func (v *View) OpenUnlinked(path string) (*os.File, error) { return v.open(path, unix.O_NOFOLLOW) }

func (v *View) open(path string, flags uint64) (*os.File, error) {
	how := unix.OpenHow{Flags: flags | unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	// The kernel gives up if anything is renamed while it resolves a "..".
	const attempts = 16
	for attempt := 1; ; attempt++ {
		handle, err := unix.Openat2(int(v.root.Fd()), path, &how)
		if !errors.Is(err, unix.EAGAIN) || attempt == attempts {
			return upgrade(handle, err, path)
		}
	}
}

// OpenExecutable opens the program that a process runs, even if that has been
// deleted. The file is given the name name.
func OpenExecutable(pid int, name string) (*os.File, error) {
	return openAs(fmt.Sprintf("/proc/%d/exe", pid), name)
}

// OpenMapping opens the file that a process has mapped from start to end, even
// if that has been deleted. It needs CAP_CHECKPOINT_RESTORE.
func OpenMapping(pid int, start, end uint64, name string) (*os.File, error) {
	return openAs(fmt.Sprintf("/proc/%d/map_files/%x-%x", pid, start, end), name)
}

// Dir returns the View whose root is a directory, such as a sysroot.
func Dir(path string) (*View, error) {
	root, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	return &View{root}, err
}

// Close ends a View that Dir returned.
func (v *View) Close() { _ = v.root.Close() }
