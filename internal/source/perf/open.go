//go:build linux

// Package perf samples a command and all its descendants with
// perf_event_open(2), copying each sample's registers and the top of its stack.
package perf

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/perfevent"
)

// stackCopySize is the most that the kernel allows: a record's size has 16 bits.
const stackCopySize = 65528

// A Sampler owns two events on each CPU. One takes samples, and wakes the reader
// when its ring starts to fill. The other reports mappings and tasks, and wakes
// it at once, so that a file can be opened before it is deleted or replaced.
//
// The events are opened, disabled, on a thread of this process. A command that
// the thread starts inherits them, and its exec enables them.
type Sampler struct {
	Event Event
	Arch  *arch.Arch
	// Kernel is set if the kernel's time and frames are sampled too.
	Kernel bool

	onThread chan func()
	tid      int
	rings    []*ring
	watch    *os.File
	stopped  atomic.Bool
}

// Open prepares to sample an event at a rate. An empty name picks cycles where
// there is a counter, and else cpu-clock.
func Open(eventName string, rate int) (*Sampler, error) {
	if runtime.GOARCH != "amd64" {
		return nil, fmt.Errorf("recording needs x86-64, and this machine is %s", runtime.GOARCH)
	}
	cpus, err := onlineCPUs()
	if err != nil {
		return nil, err
	}
	s := &Sampler{Arch: perfevent.AMD64.Arch, onThread: make(chan func())}
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		for call := range s.onThread {
			call()
		}
	}()
	s.call(func() { s.tid = unix.Gettid() })

	if eventName != "" {
		err = s.openEvents(eventName, rate, cpus)
	} else if s.openEvents("cycles", rate, cpus) != nil {
		err = s.openEvents("cpu-clock", rate, cpus)
	}
	if err == nil {
		err = s.mapRings(len(cpus))
	}
	if err == nil {
		s.watch, err = s.watchRings()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Sampler) call(f func()) {
	done := make(chan struct{})
	s.onThread <- func() { f(); close(done) }
	<-done
}

// Start starts a command, and samples it from its first instruction.
func (s *Sampler) Start(cmd *exec.Cmd) (err error) {
	favourReader(s.tid)
	s.call(func() { err = cmd.Start() })
	return err
}

// Close ends all sampling. The command runs on.
func (s *Sampler) Close() {
	s.closeRings()
	_ = s.watch.Close()
	close(s.onThread)
}

func (s *Sampler) closeRings() {
	for _, r := range s.rings {
		r.unmap()
		_ = unix.Close(r.fd)
	}
	s.rings = nil
}

const (
	commonBits = unix.PerfBitDisabled | unix.PerfBitInherit | unix.PerfBitEnableOnExec | unix.PerfBitSampleIDAll |
		unix.PerfBitExcludeHv | unix.PerfBitExcludeGuest | unix.PerfBitWatermark | unix.PerfBitUseClockID
	// bitBuildID makes mapping records carry build ids, from Linux 5.12 on.
	bitBuildID = 1 << 34
)

func newAttr(kind uint32, config, bits uint64) unix.PerfEventAttr {
	return unix.PerfEventAttr{
		Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{})), Type: kind, Config: config, Bits: commonBits | bits,
		Sample_type: perfevent.SampleTID | perfevent.SampleTime,
		// The default clock is not ordered between CPUs.
		Clockid: unix.CLOCK_MONOTONIC,
	}
}

func (s *Sampler) openEvents(name string, rate int, cpus []int) (err error) {
	if s.Event, err = findEvent(name); err != nil {
		return err
	}
	samples := newAttr(s.Event.kind, s.Event.config, unix.PerfBitFreq|unix.PerfBitExcludeCallchainUser)
	samples.Sample = uint64(rate)
	samples.Sample_type |= perfevent.SamplePeriod | perfevent.SampleCallchain | perfevent.SampleRegsUser | perfevent.SampleStackUser
	samples.Sample_regs_user, samples.Sample_stack_user = perfevent.AMD64.Mask(), stackCopySize
	samples.Read_format = unix.PERF_FORMAT_LOST

	tasks := newAttr(unix.PERF_TYPE_SOFTWARE, unix.PERF_COUNT_SW_DUMMY, unix.PerfBitExcludeKernel|
		unix.PerfBitMmap|unix.PerfBitMmap2|bitBuildID|unix.PerfBitComm|unix.PerfBitCommExec|unix.PerfBitTask)
	tasks.Wakeup = 1

	s.closeRings()
	for _, attr := range []*unix.PerfEventAttr{&samples, &tasks} {
		if err := s.settle(attr, cpus[0]); err != nil {
			return s.explain(err, rate)
		}
		for _, cpu := range cpus {
			s.rings = append(s.rings, &ring{
				attr: *attr, cpu: cpu, fd: -1, holdsSamples: attr == &samples,
				decoder: perfevent.NewDecoder(attr.Sample_type, attr.Sample_regs_user, perfevent.AMD64),
			})
		}
	}
	if s.Kernel = samples.Bits&unix.PerfBitExcludeKernel == 0; s.Event.inKernel && !s.Kernel {
		return fmt.Errorf("%s happen in the kernel, which this user may not sample; run as root, or set kernel.perf_event_paranoid to 1", name)
	}
	return nil
}

func (s *Sampler) open(attr *unix.PerfEventAttr, cpu int) (int, error) {
	return unix.PerfEventOpen(attr, s.tid, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
}

// settle takes out of attr what this user or this kernel cannot have.
func (s *Sampler) settle(attr *unix.PerfEventAttr, cpu int) error {
	for {
		fd, err := s.open(attr, cpu)
		switch {
		case err == nil:
			return unix.Close(fd)
		case errors.Is(err, os.ErrPermission) && attr.Bits&unix.PerfBitExcludeKernel == 0:
			attr.Bits |= unix.PerfBitExcludeKernel
			attr.Sample_type &^= perfevent.SampleCallchain
		case errors.Is(err, unix.EINVAL) && attr.Read_format != 0:
			attr.Read_format = 0
		case errors.Is(err, unix.EINVAL) && attr.Bits&bitBuildID != 0:
			attr.Bits &^= bitBuildID
		default:
			return err
		}
	}
}

func (s *Sampler) explain(err error, rate int) error {
	switch {
	case errors.Is(err, os.ErrPermission) || errors.Is(err, unix.ENOSYS):
		if level := setting("perf_event_paranoid"); level > 2 && os.Geteuid() != 0 {
			return fmt.Errorf("perf_event_open is denied, as kernel.perf_event_paranoid is %d; run as root, or run: sudo sysctl kernel.perf_event_paranoid=2", level)
		}
		return fmt.Errorf("perf_event_open is denied (%w), probably by a seccomp filter or a security module; in a container, allow that system call or add CAP_PERFMON", err)
	case errors.Is(err, unix.EINVAL) && rate > setting("perf_event_max_sample_rate"):
		return fmt.Errorf("%d Hz is above kernel.perf_event_max_sample_rate, which is %d; lower -F", rate, setting("perf_event_max_sample_rate"))
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENODEV):
		return fmt.Errorf("this machine cannot sample %s; virtual machines often have no hardware counters, but cpu-clock and page-faults need none", s.Event.Name)
	}
	return fmt.Errorf("perf_event_open for %s: %w", s.Event.Name, err)
}

// setting returns a kernel.* sysctl for an error message, or zero.
func setting(name string) int {
	text, _ := os.ReadFile("/proc/sys/kernel/" + name)
	value, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return value
}

func onlineCPUs() ([]int, error) {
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
