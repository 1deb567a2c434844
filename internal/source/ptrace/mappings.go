//go:build linux

package ptrace

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
)

// A process keeps the sink's idea of some code up to date, by reading its list of
// mappings. A sample is passed on only after a reading that followed it, so that
// it is never named from code which had been replaced.
type process struct {
	pid int
	view
	maps []byte
	// waiting has samples for the next reading, which is due at nextReading.
	waiting      []*source.Event
	waitingBytes int
	nextReading  time.Duration
}

// pass hands a sample on, now or after the next reading.
func (s *Sampler) pass(p *process, r *result) {
	const mostWaiting = 16 << 20
	e := &r.event
	if r.program != p.program {
		s.passWaiting(p, nil)
		p.view, p.maps = view{program: r.program}, nil
		s.describe(&source.Event{Kind: source.Execed, Time: e.Time, PID: p.pid, TID: p.pid, Name: cmp.Or(live.ThreadFile(p.pid, p.pid, "comm"), "[unknown]")})
	}
	switch {
	case r.maps != nil:
		s.passWaiting(p, r.maps)
	case s.options.SamplesOnly:
	case e.Time < p.nextReading && p.waitingBytes < mostWaiting:
		p.waiting, p.waitingBytes = append(p.waiting, e.Clone()), p.waitingBytes+e.Size()
		return
	case s.reread(p, e.TID):
		s.lost++
		return
	}
	s.sink.Handle(e)
}

func (s *Sampler) describe(e *source.Event) {
	if !s.options.SamplesOnly {
		s.sink.Handle(e)
	}
}

// reread keeps its own cost to a fiftieth of a CPU, for a process with thousands
// of mappings. It reports whether some code was replaced.
func (s *Sampler) reread(p *process, tid int) (replaced bool) {
	began := live.Now()
	maps, _ := live.Maps(tid)
	p.nextReading = began + min(50*(live.Now()-began), source.TickPeriod/2)
	return s.passWaiting(p, maps)
}

// passWaiting takes a new list of mappings, or none if the program has ended. If
// some code was replaced, it is not known which of the two the samples were in.
func (s *Sampler) passWaiting(p *process, maps []byte) (replaced bool) {
	if len(maps) > 0 && !bytes.Equal(maps, p.maps) {
		old := p.view
		p.maps, p.regions = maps, live.ParseRegions(maps)
		for _, r := range p.regions {
			if !r.Executable || r.IsIn(old.regions) {
				continue
			}
			replaced = replaced || slices.ContainsFunc(old.regions, func(o live.Region) bool {
				return o.Executable && o.Start < r.End && r.Start < o.End && (o.Inode != r.Inode || o.Inode != 0 && o.Start-o.Offset != r.Start-r.Offset)
			})
			s.describe(&source.Event{Kind: source.Mapped, Time: live.Now(), PID: p.pid, TID: p.pid, Mapping: r.Mapping})
		}
	}
	for _, e := range p.waiting {
		if replaced {
			s.lost++
		} else {
			s.sink.Handle(e)
		}
	}
	p.waiting, p.waitingBytes = nil, 0
	return replaced
}
