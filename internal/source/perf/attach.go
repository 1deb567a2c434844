//go:build linux

package perf

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
)

// attachments is the state of the events on tasks that were running already.
type attachments struct {
	// covered has the threads that have events, if each needs its own.
	covered map[int]bool
	// A thread that starts while its creator is being attached to may inherit some
	// events, and so have two on a CPU. Once that is possible, counted has the
	// event whose samples count, by thread and CPU.
	counted map[int]map[int]uint64
	enabled bool
}

func (s *Sampler) attachScope() error {
	scope := &s.options.Scope
	switch {
	case scope.All:
		return explainAll(s.attach(-1, 0))
	case scope.Cgroup != "":
		dir, err := os.Open(scope.Cgroup)
		if err != nil {
			return err
		}
		defer dir.Close()
		// An ordinary user can still attach to each member, as can anyone where
		// the cgroup's hierarchy has no perf controller.
		if s.attach(int(dir.Fd()), unix.PERF_FLAG_PID_CGROUP) == nil {
			return nil
		}
	case scope.IsCommand():
		return nil
	}
	s.covered = map[int]bool{}
	for _, pid := range scope.Members() {
		if err := s.attachProcess(pid); err != nil {
			return err
		}
	}
	return nil
}

func explainAll(err error) error {
	if errors.Is(err, os.ErrPermission) {
		return errors.New("sampling the whole machine needs root, CAP_PERFMON, or kernel.perf_event_paranoid at 0")
	}
	return os.NewSyscallError("perf_event_open", err)
}

// attach adds an event for a thread, a cgroup or everything to each ring.
func (s *Sampler) attach(target, flags int) error {
	for _, r := range s.rings {
		attr := r.attr
		if attr.Bits &^= unix.PerfBitEnableOnExec; s.enabled || !r.holdsSamples {
			attr.Bits &^= unix.PerfBitDisabled
		}
		if target == -1 && attr.Type == unix.PERF_TYPE_SOFTWARE {
			attr.Bits |= unix.PerfBitExcludeIdle
		}
		fd, err := s.open(&attr, target, r.cpu, flags)
		if err != nil {
			return err
		}
		r.attached = append(r.attached, fd)
		if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, r.fd); err != nil {
			return err
		}
	}
	return nil
}

// attachProcess goes on until no thread has appeared meanwhile.
func (s *Sampler) attachProcess(pid int) error {
	const patience = 8 // rounds, after which only threads that inherit are new
	for round, found := 0, true; found && round < patience; round++ {
		tids, _ := live.Threads(pid)
		found = false
		for _, tid := range tids {
			if s.covered[tid] {
				continue
			}
			if s.covered[tid], found = true, true; s.counted == nil && (round > 0 || s.enabled) {
				s.counted = map[int]map[int]uint64{}
			}
			switch err := s.attach(tid, 0); {
			case err == nil || errors.Is(err, unix.ESRCH):
			case errors.Is(err, os.ErrPermission):
				return fmt.Errorf("sampling process %d is denied: it is another user's, or has changed its privileges; run as root, or with CAP_PERFMON and CAP_SYS_PTRACE", pid)
			case errors.Is(err, unix.EMFILE):
				return fmt.Errorf("process %d needs %d open files for each of its %d threads; raise ulimit -Hn", pid, len(s.rings), len(tids))
			default:
				return fmt.Errorf("perf_event_open on process %d: %w", pid, err)
			}
		}
	}
	return nil
}

// attachNewcomers finds the processes that were moved into a cgroup whose members
// each need their own events.
func (s *Sampler) attachNewcomers() {
	if s.covered != nil && s.options.Scope.Cgroup != "" {
		for _, pid := range s.options.Scope.Members() {
			if !s.covered[pid] {
				_ = s.attachProcess(pid)
			}
		}
	}
}

// begin describes the processes that are running, before any is sampled.
func (s *Sampler) begin(sink source.Sink) {
	for _, pid := range s.options.Scope.Members() {
		for _, e := range live.Describe(pid) {
			sink.Handle(&e)
		}
	}
	s.enabled = true
	for _, r := range s.rings {
		for _, fd := range r.attached {
			_ = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_ENABLE, 0)
		}
	}
}

// follow takes note of an event other than a sample.
func (s *Sampler) follow(e *source.Event) {
	switch e.Kind {
	case source.Execed:
		s.LookWithin(FirstLook)
	case source.Forked:
		if s.covered != nil {
			s.covered[e.TID] = true
		}
	case source.Exited:
		delete(s.covered, e.TID)
		delete(s.counted, e.TID)
	default:
	}
}

func (s *Sampler) isDouble(r *ring, sample *source.Event) bool {
	if s.counted == nil {
		return false
	}
	id := r.decoder.ID(r.record)
	if s.counted[sample.TID] == nil {
		s.counted[sample.TID] = map[int]uint64{}
	}
	if s.counted[sample.TID][r.cpu] == 0 {
		s.counted[sample.TID][r.cpu] = id
	}
	return s.counted[sample.TID][r.cpu] != id
}
