//go:build linux

package sampler

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/live"
)

// favourReader asks the scheduler to run this process soon after it wakes, as a
// ring holds only 60 ms of samples and the command may have hundreds of busy
// threads. Any user may ask for short time slices, which Linux honours from 6.12
// on. A command would inherit them, so it must have been started.
func favourReader() {
	const slice = 500 * time.Microsecond
	tids, _ := live.Threads(os.Getpid())
	for _, tid := range tids {
		if attr, err := unix.SchedGetAttr(tid, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
			attr.Runtime = uint64(slice)
			_ = unix.SchedSetAttr(tid, attr, 0)
		}
	}
}
