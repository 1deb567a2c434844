//go:build linux

// Package perf samples with perf_event_open(2). The kernel copies each sample's
// registers and the top of its stack, unless a bpf.Copier copies its memory.
package perf

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/format/perfevent"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source/bpf"
)

// stackCopySize is the most that the kernel allows: a record's size has 16 bits.
const stackCopySize = 65528

// Options say what a Sampler samples.
type Options struct {
	// Event is "" for cycles where there is a counter, and else cpu-clock.
	Event string
	Rate  int
	Scope live.Scope
	// Starter is a thread of this process. If the Scope is a command, that must
	// be started there. It then inherits the events, and its exec enables them.
	Starter int
	// Copier is optional.
	Copier *bpf.Copier
}

// A Sampler owns two rings on each CPU. One takes samples, and wakes the reader
// when it starts to fill. The other reports mappings and tasks, and wakes it at
// once, so that a file can be opened before it is deleted or replaced.
type Sampler struct {
	Event Event
	// Kernel is set if the kernel's time and frames are sampled too.
	Kernel bool

	options Options
	rings   []*ring
	watch   *os.File
	stopped atomic.Bool
	attachments

	reading sync.Mutex
	merger  merger
	within  time.Duration
}

// ErrDenied is wrapped by the error of an Open that perf events are forbidden for.
var ErrDenied = errors.New("perf_event_open is denied")

// Open prepares to sample.
func Open(o Options) (*Sampler, error) {
	cpus, err := live.CPUs()
	if err != nil {
		return nil, err
	}
	s := &Sampler{options: o}
	if o.Event != "" {
		err = s.openEvents(o.Event, o.Rate, cpus)
	} else if s.openEvents("cycles", o.Rate, cpus) != nil {
		err = s.openEvents("cpu-clock", o.Rate, cpus)
	}
	if err == nil {
		err = s.mapRings(len(cpus))
	}
	if err == nil {
		s.watch, err = s.watchRings()
	}
	if err == nil {
		err = s.attachScope()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close ends all sampling. The targets run on.
func (s *Sampler) Close() {
	s.closeRings()
	_ = s.watch.Close()
}

func (s *Sampler) closeRings() {
	for _, r := range s.rings {
		r.close()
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
	samples.Sample_type |= perfevent.SamplePeriod | perfevent.SampleCallchain | perfevent.SampleRegsUser | perfevent.SampleID
	registers := perfevent.RegistersOf(live.Native)
	if samples.Sample_regs_user = registers.Mask(); s.options.Copier == nil {
		samples.Sample_type, samples.Sample_stack_user = samples.Sample_type|perfevent.SampleStackUser, stackCopySize
	}
	samples.Read_format = unix.PERF_FORMAT_LOST

	tasks := newAttr(unix.PERF_TYPE_SOFTWARE, unix.PERF_COUNT_SW_DUMMY, unix.PerfBitExcludeKernel|
		unix.PerfBitMmap|unix.PerfBitMmap2|bitBuildID|unix.PerfBitComm|unix.PerfBitCommExec|unix.PerfBitTask)
	tasks.Wakeup = 1

	s.closeRings()
	for _, attr := range []*unix.PerfEventAttr{&samples, &tasks} {
		if err := s.settle(attr, cpus[0]); err != nil {
			return s.explain(err, rate)
		}
		format := perfevent.Format{SampleType: attr.Sample_type, Registers: attr.Sample_regs_user, SampleIDAll: true, NoUserChain: true, BigEndian: live.Native.BigEndian}
		for _, cpu := range cpus {
			s.rings = append(s.rings, &ring{
				attr: *attr, cpu: cpu, fd: -1, holdsSamples: attr == &samples,
				decoder: perfevent.NewDecoder(format, registers),
			})
		}
	}
	if s.Kernel = samples.Bits&unix.PerfBitExcludeKernel == 0; s.Event.inKernel && !s.Kernel {
		return fmt.Errorf("%s happen in the kernel, which this user may not sample; run as root, or set kernel.perf_event_paranoid to 1", name)
	}
	return nil
}

func (s *Sampler) open(attr *unix.PerfEventAttr, tid, cpu, flags int) (int, error) {
	fd, err := unix.PerfEventOpen(attr, tid, cpu, -1, flags|unix.PERF_FLAG_FD_CLOEXEC)
	if copier := s.options.Copier; err == nil && copier != nil && attr.Sample_regs_user != 0 {
		if err = copier.Attach(fd); err != nil {
			_ = unix.Close(fd)
			return -1, err
		}
	}
	return fd, err
}

// settle takes out of attr what this user or this kernel cannot have.
func (s *Sampler) settle(attr *unix.PerfEventAttr, cpu int) error {
	for {
		fd, err := s.open(attr, s.options.Starter, cpu, 0)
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
		if level := live.Setting("perf_event_paranoid"); level > 2 && os.Geteuid() != 0 {
			return fmt.Errorf("%w, as kernel.perf_event_paranoid is %d; run as root, or run: sudo sysctl kernel.perf_event_paranoid=2", ErrDenied, level)
		}
		return fmt.Errorf("%w (%w), probably by a seccomp filter or a security module; in a container, allow that system call or add CAP_PERFMON", ErrDenied, err)
	case errors.Is(err, unix.EINVAL) && rate > live.Setting("perf_event_max_sample_rate"):
		return fmt.Errorf("%d Hz is above kernel.perf_event_max_sample_rate, which is %d; lower -F", rate, live.Setting("perf_event_max_sample_rate"))
	case errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENODEV):
		return fmt.Errorf("this machine cannot sample %s; virtual machines often have no hardware counters, but cpu-clock and page-faults need none", s.Event.Name)
	}
	return fmt.Errorf("perf_event_open for %s: %w", s.Event.Name, err)
}
