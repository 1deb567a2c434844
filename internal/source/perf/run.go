//go:build linux

package perf

import (
	"cmp"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/source"
)

// watchRings returns a file that becomes readable when a ring wants reading.
// Go's own poller waits for that with one sleeping thread. A blocking system
// call would wake the runtime's monitor too, which doubles the cost of a round.
func (s *Sampler) watchRings() (*os.File, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(fd, true)
	watch := os.NewFile(uintptr(fd), "perf rings")
	for _, r := range s.rings {
		err = cmp.Or(err, unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, r.fd, &unix.EpollEvent{Events: unix.EPOLLIN}))
	}
	if copier := s.options.Copier; copier != nil {
		err = cmp.Or(err, unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, copier.Doorbell(), &unix.EpollEvent{Events: unix.EPOLLIN}))
	}
	return watch, os.NewSyscallError("epoll_ctl", err)
}

// FirstLook is the wait after an exec, so that a process whose stacks are being
// cut is soon known. Each later one is half as long again.
const FirstLook = time.Millisecond

// LookWithin bounds the wait for the next reading of the rings. It is for the sink.
func (s *Sampler) LookWithin(wait time.Duration) { s.within = min(cmp.Or(s.within, wait), wait) }

// Run passes events to sink until Stop is called, and then the last ones.
func (s *Sampler) Run(sink source.Sink) error {
	watch, err := s.watch.SyscallConn()
	if err != nil {
		return err
	}
	s.Exclusively(func() {
		s.merger = merger{rings: s.rings, handle: s.handler(sink), idle: sink.Idle}
		s.begin(sink)
	})
	for wait, tick := FirstLook, time.Now().Add(source.TickPeriod); ; wait = min(wait*3/2, source.TickPeriod) {
		_ = s.watch.SetReadDeadline(time.Now().Add(min(wait, time.Until(tick))))
		if s.stopped.Load() {
			break
		}
		var within time.Duration
		err := watch.Read(func(uintptr) bool {
			s.Exclusively(func() { within, s.within = s.within, 0 })
			return within != 0 && within < wait
		})
		switch {
		case err == nil:
			wait = within * 2 / 3
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		case !time.Now().Before(tick):
			tick = time.Now().Add(source.TickPeriod)
			s.Exclusively(func() {
				s.attachNewcomers()
				sink.Tick(s.lost())
			})
		}
	}
	for _, r := range s.rings {
		for _, fd := range r.events() {
			_ = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_DISABLE, 0)
		}
	}
	s.Exclusively(func() {
		for _, r := range s.rings {
			r.countLost()
		}
		sink.Tick(s.lost())
	})
	return nil
}

// Exclusively passes all that has happened so far to the sink of Run, and then
// calls f, which may use that sink. Any goroutine may call it.
func (s *Sampler) Exclusively(f func()) {
	s.reading.Lock()
	defer s.reading.Unlock()
	if s.options.Copier != nil {
		s.options.Copier.Answer()
	}
	if s.merger.handle != nil {
		s.merger.drain()
	}
	f()
}

func (s *Sampler) handler(sink source.Sink) func(*ring) {
	var e source.Event
	handleSample := func(e *source.Event) {
		// A task of an outer pid namespace has no pid here, nor has one that has ended.
		if e.PID > 0 {
			sink.Handle(e)
		}
	}
	return func(r *ring) {
		switch {
		case !r.decoder.Decode(r.record, &e):
			lost := r.decoder.Lost(r.record)
			if r.lost += lost; lost > 0 && !r.holdsSamples {
				sink.Handle(&source.Event{Kind: source.Missed, Time: r.time})
			}
		case e.Kind != source.Sampled:
			if s.follow(&e); e.PID > 0 {
				sink.Handle(&e)
			}
		case s.isDouble(r, &e):
		case s.options.Copier != nil:
			s.options.Copier.Complete(r.cpu, &e, handleSample)
		default:
			handleSample(&e)
		}
	}
}

func (s *Sampler) lost() (samples uint64) {
	for _, r := range s.rings {
		if r.holdsSamples {
			samples += r.lost
		}
	}
	if s.options.Copier != nil {
		samples += s.options.Copier.Lost()
	}
	return samples
}

// Stop makes Run return. It may be called at any time, from any goroutine.
func (s *Sampler) Stop() {
	s.stopped.Store(true)
	_ = s.watch.SetReadDeadline(time.Now())
}
