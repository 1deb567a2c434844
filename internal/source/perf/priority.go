//go:build linux

package perf

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// favourReader asks the scheduler to run this process soon after it wakes, as a
// ring holds only 60 ms of samples and the command may have hundreds of busy
// threads. Any user may ask for short time slices, which Linux honours from 6.12
// on. The thread that starts the command is left out, or that would inherit them.
func favourReader(starter int) {
	const slice = 500 * time.Microsecond
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		if attr, err := unix.SchedGetAttr(tid, 0); err == nil && attr.Policy == unix.SCHED_NORMAL && tid != starter {
			attr.Runtime = uint64(slice)
			_ = unix.SchedSetAttr(tid, attr, 0)
		}
	}
}
