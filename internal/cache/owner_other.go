//go:build !unix

package cache

import (
	"fmt"
	"io/fs"
)

// A user's own directories inherit an access list that keeps others out.
func owned(fs.FileInfo) bool         { return true }
func writableByAll(fs.FileInfo) bool { return false }

// Stamp identifies one version of a file.
func Stamp(info fs.FileInfo) string { return fmt.Sprint(info.Size(), info.ModTime().UnixNano()) }
