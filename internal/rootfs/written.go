package rootfs

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
)

// Modified returns when a file was last written to, or the zero Time.
func Modified(f *os.File) time.Time {
	info, err := f.Stat()
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// BelongsTo reports whether a file is root's, or that of one of some users.
func BelongsTo(f *os.File, users ...int) bool {
	owner := Owner(f)
	return owner == 0 || slices.Contains(users, owner)
}

// OpenWritten opens a file that a process which is gone has written, in a sysroot or
// else on this machine. It reports whether the user vouches for it, by the sysroot.
func OpenWritten(sysroot *View, path string) (f *os.File, vouched bool, err error) {
	if sysroot != nil {
		if f, err = sysroot.Open(path); !errors.Is(err, fs.ErrNotExist) {
			return f, true, err
		}
	}
	root, rootErr := Dir("/")
	if rootErr == nil {
		defer root.Close()
		f, err = root.OpenUnlinked(path)
	}
	return f, false, cmp.Or(rootErr, err)
}
