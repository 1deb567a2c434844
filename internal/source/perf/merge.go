//go:build linux

package perf

import "slices"

// A merger reads all rings as one stream, in order of time.
type merger struct {
	rings  []*ring
	handle func(*ring) // which reads the record at the tail
	idle   func()
	active []*ring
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
	m.idle()
}
