//go:build linux

package live

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/arch"
)

// Native is the architecture of this machine, or nil.
var Native = map[string]*arch.Arch{
	"amd64": arch.AMD64, "arm64": arch.ARM64, "arm": arch.ARM, "mips64": arch.MIPS64, "mips64le": arch.MIPS64LE,
}[runtime.GOARCH]

// GoOnOwnThread runs f on a thread that nothing else uses, and that ends with it.
// That is never the first thread, which the kernel gives orphans to.
func GoOnOwnThread(f func()) {
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			f()
			return
		}
		started := make(chan struct{})
		GoOnOwnThread(func() { close(started); f() })
		<-started
		runtime.UnlockOSThread()
	}()
}

// Now returns the time on the clock that events are stamped with.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// BootID returns what tells this run of the kernel from any other, or "".
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

// Setting returns a kernel.* sysctl, or zero.
func Setting(name string) int {
	text, _ := os.ReadFile("/proc/sys/kernel/" + name)
	value, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return value
}

// CPUs returns the numbers of those that are online.
func CPUs() ([]int, error) {
	const path = "/sys/devices/system/cpu/online"
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var cpus []int
	for part := range strings.SplitSeq(strings.TrimSpace(string(text)), ",") {
		var first, last int
		if n, _ := fmt.Sscanf(part, "%d-%d", &first, &last); n == 0 {
			return nil, fmt.Errorf("%s holds %q, which is not a list of CPUs", path, text)
		}
		for cpu := first; cpu <= max(first, last); cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}
