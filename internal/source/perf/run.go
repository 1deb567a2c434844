//go:build linux

package perf

import (
	"cmp"
	"errors"
	"os"
	"slices"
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
	return watch, os.NewSyscallError("epoll_ctl", err)
}

// Run passes events to sink until Stop is called, and then the last ones.
func (s *Sampler) Run(sink source.Sink) error {
	watch, err := s.watch.SyscallConn()
	if err != nil {
		return err
	}
	m := merger{rings: s.rings, sink: sink}
	for {
		_ = s.watch.SetReadDeadline(time.Now().Add(source.TickPeriod))
		if s.stopped.Load() {
			break
		}
		err := watch.Read(func(uintptr) (done bool) {
			m.drain()
			return false
		})
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		m.drain()
		sink.Tick(s.lost())
	}
	for _, r := range s.rings {
		_ = unix.IoctlSetInt(r.fd, unix.PERF_EVENT_IOC_DISABLE, 0)
	}
	m.drain()
	for _, r := range s.rings {
		r.countLost()
	}
	sink.Tick(s.lost())
	return nil
}

func (s *Sampler) lost() (samples uint64) {
	for _, r := range s.rings {
		if r.holdsSamples {
			samples += r.lost
		}
	}
	return samples
}

// Stop makes Run return. It may be called at any time, from any goroutine.
func (s *Sampler) Stop() {
	s.stopped.Store(true)
	_ = s.watch.SetReadDeadline(time.Now())
}

// A merger reads all rings as one stream, in order of time.
type merger struct {
	rings  []*ring
	sink   source.Sink
	active []*ring
	event  source.Event
}

// drain handles, in place, every record that the rings held when it was called.
//
// What a record depends on, such as the mapping that a sample is in, was written
// before that record was. So a second look at the rings finds all that the
// records of the first look depend on, and nothing has to wait for a later round.
func (m *merger) drain() {
	owing := 0 // rings that still hold a record from the first look
	for _, r := range m.rings {
		if r.due = r.written(); r.tail < r.due {
			owing++
		}
	}
	m.active = m.active[:0]
	for _, r := range m.rings {
		if r.head = r.written(); r.peek() {
			m.active = append(m.active, r)
		}
	}
	for owing > 0 {
		first := 0
		for i, r := range m.active {
			if r.time < m.active[first].time {
				first = i
			}
		}
		r := m.active[first]
		m.handle(r)
		if r.release(); r.tail == r.due {
			owing--
		}
		if !r.peek() {
			m.active = slices.Delete(m.active, first, first+1)
		}
	}
	m.sink.Idle()
}

func (m *merger) handle(r *ring) {
	if r.decoder.Decode(r.record, &m.event) {
		m.sink.Handle(&m.event)
	} else if lost := r.decoder.Lost(r.record); lost > 0 {
		if r.lost += lost; !r.holdsSamples {
			m.sink.Handle(&source.Event{Kind: source.Missed, Time: r.time})
		}
	}
}
