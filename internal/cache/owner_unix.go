//go:build unix

package cache

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

func owned(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

func writableByAll(info fs.FileInfo) bool { return info.Mode().Perm()&0o002 != 0 }

// Stamp identifies one version of a file. Anyone can copy a build id into a
// binary of their own, so an entry's name must depend on this as well.
func Stamp(info fs.FileInfo) string {
	stamp := fmt.Sprint(info.Size(), info.ModTime().UnixNano())
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		stamp += fmt.Sprintln("", stat.Uid, stat.Dev, stat.Ino)
	}
	return stamp
}
