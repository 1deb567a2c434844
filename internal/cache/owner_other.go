//go:build !unix

package cache

import (
	"fmt"
	"io/fs"
)

// private relies on the access list that a user's own directories inherit.
func private(fs.FileInfo) bool { return true }

// Stamp identifies one version of a file.
func Stamp(info fs.FileInfo) string { return fmt.Sprint(info.Size(), info.ModTime().UnixNano()) }
