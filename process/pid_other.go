//go:build !linux

package process

import "errors"

// ReadPID needs Linux.
func ReadPID(int, Options) (*Stacks, error) {
	return nil, errors.New("reading a running process needs Linux")
}
