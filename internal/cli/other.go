//go:build !linux

package cli

import "errors"

func (*recordOptions) run([]string) error {
	return errors.New("recording needs Linux; here, unspool can read profiles and binaries")
}

func (*checkOptions) run([]string) error {
	return errors.New("checking a program needs Linux")
}
