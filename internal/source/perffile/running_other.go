//go:build !linux

package perffile

import (
	"os"
	"time"

	"github.com/unspool/unspool/image"
)

func created(*os.File) time.Time               { return time.Time{} }
func runningVDSO(*image.Loader) *image.Image   { return nil }
func isRunningKernel(*facts) bool              { return false }
func runningKernel(string, *facts) kernelTable { return nil }
