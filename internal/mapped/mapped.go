// Package mapped gives access to files and large buffers outside the Go heap,
// and survives a mapped file that shrinks.
package mapped

import (
	"errors"
	"runtime/debug"
)

// ErrTruncated says that a file was cut short while it was mapped.
var ErrTruncated = errors.New("the file was truncated while it was being read")

// Guard runs read, which may touch mapped files. If one has shrunk, Guard
// returns ErrTruncated where the process would have died of SIGBUS. It does not
// cover goroutines that read starts.
func Guard(read func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, fault := cause.(interface{ Addr() uintptr }); fault {
			err = ErrTruncated
		} else if cause != nil {
			panic(cause)
		}
	}()
	read()
	return nil
}
