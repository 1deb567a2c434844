//go:build linux

// Package sampler chooses among the sources that sample running programs, and
// combines them.
package sampler

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/bpf"
	"github.com/unspool/unspool/internal/source/perf"
	"github.com/unspool/unspool/internal/source/ptrace"
	"github.com/unspool/unspool/internal/source/qemu"
	"github.com/unspool/unspool/profile"
)

// The default rates: of a kernel's timer, and where each sample stops a thread.
const (
	timerRate = 999
	stopRate  = 249
)

// Options are what the user asked for.
type Options struct {
	// Method is auto, bpf, perf or ptrace.
	Method string
	// Event and Rate are optional.
	Event string
	Rate  int
	Wall  bool
	Scope live.Scope
	// Foreign is the architecture of a command that must be emulated, or nil.
	Foreign *arch.Arch
	Sysroot string
}

// A Source takes samples.
type Source interface {
	// Capture is that of a source.Captor.
	Capture(pid int, recipe capture.Recipe)
	// Run passes events to sink until Stop is called, and then the last ones.
	Run(sink source.Sink) error
	// Stop may be called at any time, from any goroutine.
	Stop()
	// Close follows Run, and returns once no target depends on this process.
	Close()
}

// A Sampler is the Source that was chosen.
type Sampler struct {
	Source
	Arch *arch.Arch
	// Header lacks the command and the time.
	Header profile.Header
	// Reason says why a cheaper method was not chosen, if the user may care.
	Reason string

	options Options
	// The command is started on a thread that does nothing else.
	starter  int
	commands chan func()
	emulator *qemu.Sampler
	closed   sync.Once
}

// Open chooses a method. Nothing is sampled until Run.
func Open(o Options) (*Sampler, error) {
	if live.Native == nil {
		return nil, fmt.Errorf("recording needs x86-64, arm64, arm or mips64, and this machine is %s", runtime.GOARCH)
	}
	s := &Sampler{Arch: live.Native, options: o, commands: make(chan func())}
	live.GoOnOwnThread(func() {
		for call := range s.commands {
			call()
		}
	})
	s.onStarter(func() { s.starter = unix.Gettid() })
	if !o.Scope.IsCommand() {
		favourReader()
	}
	err := s.choose()
	s.Header.Arch = s.Arch.Name
	return s, err
}

func (s *Sampler) onStarter(f func()) {
	done := make(chan struct{})
	s.commands <- func() { f(); close(done) }
	<-done
}

// Start starts the command of a Scope that is one.
func (s *Sampler) Start(cmd *exec.Cmd) error {
	start := func(cmd *exec.Cmd) (err error) {
		if s.onStarter(func() { err = cmd.Start() }); err == nil {
			ptrace.Spare(cmd.Process.Pid)
		}
		return err
	}
	if s.emulator != nil {
		return s.emulator.Start(cmd, start)
	}
	return start(cmd)
}

// Host returns the machine as the sampled programs see it.
func (s *Sampler) Host(host source.Host) source.Host {
	if s.emulator != nil {
		return s.emulator.Host(host)
	}
	return host
}

// Run implements Source.
func (s *Sampler) Run(sink source.Sink) error {
	favourReader()
	return s.Source.Run(sink)
}

// Hurry implements source.Captor. A source that stops threads is always prompt.
func (s *Sampler) Hurry(within time.Duration) {
	if batching, ok := s.Source.(interface{ Hurry(time.Duration) }); ok {
		batching.Hurry(within)
	}
}

// Now implements source.Captor.
func (*Sampler) Now() time.Duration { return live.Now() }

// Name says how samples were taken, after Run.
func (s *Sampler) Name() string {
	if m, ok := s.Source.(*mixed); ok && m.used {
		return s.Header.Sampler + "+ptrace"
	}
	return s.Header.Sampler
}

// Close implements Source. Any goroutine may call it, more than once.
func (s *Sampler) Close() { s.closed.Do(s.Source.Close) }

func (s *Sampler) choose() error {
	o := &s.options
	switch {
	case o.Foreign != nil:
		return s.openEmulator()
	case o.Wall && (o.Method == "bpf" || o.Method == "perf"):
		return fmt.Errorf("the %s sampler sees only threads that run; for --wall, leave out --sampler", o.Method)
	case o.Wall || o.Method == "ptrace":
		return s.openPtrace()
	case o.Method == "bpf":
		return s.openKernel(true)
	case o.Method == "perf":
		return s.openKernel(false)
	}
	if s.openKernel(true) == nil {
		return nil
	}
	err := s.openKernel(false)
	if !errors.Is(err, perf.ErrDenied) || !s.countsTime() || o.Scope.All {
		return err
	}
	if other := s.openPtrace(); other != nil {
		return fmt.Errorf("no sampler is allowed here:\n\t%w\n\t%w", err, other)
	}
	s.Reason = err.Error()
	return nil
}

func (s *Sampler) countsTime() bool {
	return s.options.Event == "" || s.options.Event == "cpu-clock" || s.options.Event == "task-clock"
}

func (s *Sampler) openKernel(withBPF bool) (err error) {
	o, k := &s.options, new(kernelSource)
	if withBPF {
		cpus, err := live.CPUs()
		if err == nil {
			k.copier, err = bpf.Open(s.Arch, cpus)
		}
		if err != nil {
			return err
		}
	}
	// The kernel lowers its limit by itself, where interrupts take long.
	rate := cmp.Or(o.Rate, min(timerRate, cmp.Or(live.Setting("perf_event_max_sample_rate"), timerRate)))
	if k.perf, err = perf.Open(perf.Options{Event: o.Event, Rate: rate, Scope: o.Scope, Starter: s.starter, Copier: k.copier}); err != nil {
		if withBPF {
			k.copier.Close()
		}
		return err
	}
	event := k.perf.Event
	s.Source, s.Header = k, profile.Header{Sampler: "perf", Event: event.Name, Unit: event.Unit, Rate: rate, Kernel: k.perf.Kernel}
	if withBPF {
		s.Header.Sampler = "bpf"
	}
	// A stop comes after some time, so it cannot stand for page faults, say. And nobody
	// who watches a whole machine expects its processes to be stopped.
	if o.Method == "auto" && event.Unit != profile.Events && !o.Scope.All {
		s.Source = newMixed(k, s.stopOptions(besideTimer))
	}
	return nil
}

// clockHeader is that of a sampler which has no events of the kernel's.
func (s *Sampler) clockHeader(name string) error {
	o := &s.options
	s.Header = profile.Header{Sampler: name, Event: "cpu-clock", Unit: profile.Nanoseconds, Rate: cmp.Or(o.Rate, stopRate), Kernel: true}
	switch {
	case o.Wall && o.Event != "":
		return errors.New("--wall counts elapsed time; leave out -e")
	case o.Wall:
		s.Header.Event = profile.WallClock
	case !s.countsTime():
		return fmt.Errorf("the %s sampler counts CPU time, and cannot count %s", name, o.Event)
	}
	return nil
}

var errCannotHide = fmt.Errorf("on %s a stop can make a system call return early, so ptrace is used only with --sampler ptrace", runtime.GOARCH)

func (s *Sampler) openPtrace() error {
	o := &s.options
	if o.Scope.All {
		return errors.New("--all works with neither --wall nor the ptrace sampler, which would have to stop every process; use --pid or --cgroup")
	}
	if o.Wall && !ptrace.CanHide {
		return errors.New("--wall needs x86-64")
	}
	if o.Method != "ptrace" && !ptrace.CanHide {
		return errCannotHide
	}
	if err := s.clockHeader("ptrace"); err != nil {
		return err
	}
	pids := o.Scope.PIDs
	if len(pids) == 0 {
		pids = []int{0}
	}
	for _, pid := range pids {
		if err := ptrace.Allowed(pid); err != nil {
			return err
		}
	}
	stops := s.stopOptions(alone)
	stops.Scope, stops.Wall = o.Scope, o.Wall
	s.Source = ptrace.NewSampler(stops)
	return nil
}

// By default a target loses under 3% of its time: one part in so many to stops, which
// is less where a kernel's timer takes its share too.
const (
	alone       = 40
	besideTimer = 70
)

func (s *Sampler) stopOptions(oneIn int) ptrace.Options {
	if rate := s.options.Rate; rate != 0 {
		return ptrace.Options{Rate: rate, OneIn: alone}
	}
	// That is how long a thread takes to stop and to get going again, in a virtual machine.
	return ptrace.Options{Rate: stopRate, OneIn: oneIn, Latency: 40 * time.Microsecond}
}

func (s *Sampler) openEmulator() error {
	o := &s.options
	if o.Method != "auto" || o.Wall {
		return fmt.Errorf("a program for %s is sampled through qemu-user, while it runs; leave out --sampler and --wall", o.Foreign.Name)
	}
	err := s.clockHeader("qemu")
	s.emulator = qemu.NewSampler(o.Foreign, s.Header.Rate, o.Rate != 0, o.Sysroot)
	s.Source, s.Arch = s.emulator, o.Foreign
	return err
}
