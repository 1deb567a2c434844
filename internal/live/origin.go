//go:build linux

package live

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/rootfs"
	"github.com/unspool/unspool/internal/vm"
)

// An origin is the vm.Origin of a process of this machine. It remembers what /proc
// said, as the process may be gone by the time that its samples are read.
type origin struct {
	host       *Host
	pid, inner int
	owners     []int
	started    time.Time
}

// Origin implements source.Host.
func (h *Host) Origin(pid int) vm.Origin {
	if h.origins[pid] == nil {
		h.origins[pid] = &origin{host: h, pid: pid}
		h.origins[pid].update()
	}
	return h.origins[pid]
}

func (o *origin) update() {
	const startTime, clockTick = 22, 10 * time.Millisecond
	status, stat := StatusOf(o.pid), StatFields([]byte(ThreadFile(o.pid, o.pid, "stat")))
	if status == "" || stat == nil {
		return
	}
	for field := range strings.FieldsSeq(status.Field("Tgid") + " " + status.Field("NStgid")) {
		o.inner, _ = strconv.Atoi(field)
	}
	for field := range strings.FieldsSeq(status.Field("Uid")) {
		if uid, err := strconv.Atoi(field); err == nil && !slices.Contains(o.owners, uid) {
			o.owners = append(o.owners, uid)
		}
	}
	var sinceBoot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &sinceBoot)
	ticks, _ := strconv.ParseInt(stat[startTime], 10, 64)
	o.started = time.Now().Add(time.Duration(ticks)*clockTick - time.Duration(sinceBoot.Nano()))
}

func (o *origin) PID() (int, bool) {
	if o.inner == 0 {
		return o.pid, false
	}
	return o.inner, true
}

func (o *origin) Open(path string) (vm.File, error) {
	disk, err := o.host.view(o.pid).OpenUnlinked(path)
	if err != nil {
		return vm.File{}, err
	}
	// The kernel stamps files with a clock that may be a tick behind.
	const slack = 20 * time.Millisecond
	file := vm.File{File: disk}
	if o.update(); o.owners == nil {
		o.owners = []int{os.Geteuid()}
	}
	if !rootfs.BelongsTo(disk, o.owners...) {
		file.Doubt = errors.New("it belongs to another user than the process does")
	} else if rootfs.Modified(disk).Add(slack).Before(o.started) {
		file.Doubt = errors.New("it is older than the process")
	}
	return file, nil
}

func (*origin) Time(stamp uint64, inCycles bool) (time.Duration, bool) {
	return time.Duration(stamp), !inCycles && stamp <= uint64(Now())
}
