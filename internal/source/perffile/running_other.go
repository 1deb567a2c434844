//go:build !linux

package perffile

import "github.com/unspool/unspool/image"

func runningVDSO(*image.Loader) *image.Image   { return nil }
func isRunningKernel(*facts) bool              { return false }
func runningKernel(string, *facts) kernelTable { return nil }
