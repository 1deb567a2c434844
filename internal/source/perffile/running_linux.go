package perffile

import (
	"bytes"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/rootfs"
)

func runningVDSO(loader *image.Loader) *image.Image {
	im, _ := live.VDSO(loader, rootfs.Host{})
	return im
}

func created(f *os.File) time.Time {
	var stat unix.Statx_t
	if unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return time.Time{}
	}
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec))
}

// isRunningKernel is for a file without build ids.
func isRunningKernel(f *facts) bool {
	var name unix.Utsname
	return unix.Uname(&name) == nil && f.release == unix.ByteSliceToString(name.Release[:]) && f.hostname == unix.ByteSliceToString(name.Nodename[:])
}

// runningKernel returns nil unless that is the one which a file was recorded on.
func runningKernel(buildID string, f *facts) kernelTable {
	notes, _ := os.ReadFile("/sys/kernel/notes")
	if buildID == "" && isRunningKernel(f) || buildID != "" && bytes.Contains(notes, []byte(strings.TrimRight(buildID, "\x00"))) {
		return live.NewKernel()
	}
	return nil
}
