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

// firstLook is the wait after LookSoon. Each later one is half as long again.
const firstLook = time.Millisecond

// LookSoon has the rings read often for a while, as is done after each exec, so
// that a process whose stacks are being cut is soon known. It is for the sink.
func (s *Sampler) LookSoon() { s.lookSoon = true }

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
	for wait, tick := firstLook, time.Now().Add(source.TickPeriod); ; wait = min(wait*3/2, source.TickPeriod) {
		_ = s.watch.SetReadDeadline(time.Now().Add(min(wait, time.Until(tick))))
		if s.stopped.Load() {
			break
		}
		err := watch.Read(func(uintptr) (done bool) {
			s.Exclusively(func() { done, s.lookSoon = s.lookSoon && wait > firstLook, false })
			return done
		})
		switch {
		case err == nil:
			wait = firstLook * 2 / 3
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
