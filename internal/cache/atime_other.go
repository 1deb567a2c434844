//go:build !linux

package cache

import (
	"io/fs"
	"time"
)

// lastUse settles for the oldest entry, as each system spells access time its
// own way.
func lastUse(info fs.FileInfo) time.Time { return info.ModTime() }
