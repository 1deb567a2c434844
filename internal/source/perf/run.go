//go:build linux

package perf

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/source"
)

// idleMillis bounds how long a sample waits in a ring that is slow to fill.
const idleMillis = 200

// Run passes events to sink until Stop is called, and then the last ones.
func (s *Sampler) Run(sink source.Sink) error {
	waits := []unix.PollFd{{Fd: int32(s.wake.Fd()), Events: unix.POLLIN}}
	for _, r := range s.rings {
		waits = append(waits, unix.PollFd{Fd: int32(r.fd), Events: unix.POLLIN})
	}
	m := merger{rings: s.rings, sink: sink}
	for stopping := false; !stopping; {
		if _, err := unix.Poll(waits, idleMillis); err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
		if stopping = waits[0].Revents != 0; stopping {
			for _, r := range s.rings {
				_ = unix.IoctlSetInt(r.fd, unix.PERF_EVENT_IOC_DISABLE, 0)
			}
		}
		m.drain()
		var lost uint64
		for _, r := range s.rings {
			if r.holdsSamples && stopping {
				r.countLost()
			}
			if r.holdsSamples {
				lost += r.lost
			}
		}
		sink.Idle(lost)
	}
	return nil
}

// Stop makes Run return. It may be called at any time, from any goroutine.
func (s *Sampler) Stop() { _, _ = s.wake.Write([]byte{1, 0, 0, 0, 0, 0, 0, 0}) }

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
