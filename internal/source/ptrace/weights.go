//go:build linux

package ptrace

import (
	"fmt"
	"time"

	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/watch"
)

type thread struct {
	*watch.Thread
	pointer   uint64
	likely    []capture.Range
	name      string
	sampled   bool
	firstStop time.Duration
	// finishing is set while it makes the rest of the call that its sample is in.
	finishing bool
	// For Wall: its time is accounted for until this one, and the last sample had it asleep.
	until  time.Duration
	asleep bool
}

func (s *Sampler) poll(now time.Duration) {
	s.watcher.Poll(now)
	if !s.options.Wall {
		s.watcher.Due(now, s.dispatch)
		return
	}
	const longestRepeat = source.TickPeriod / 2
	for _, p := range s.watcher.Processes {
		for _, of := range p.Threads {
			t := s.threadOf(of)
			if t.finishing && now-t.until > longestRepeat {
				s.repeat(t, now-t.until)
			}
			if of.Busy || now < of.NotBefore {
				continue
			}
			// One sample stands for a long wait, so that idle threads cost little.
			dormant := t.asleep && of.Dormant()
			if t.asleep && (!dormant || now-t.until > longestRepeat) {
				s.repeat(t, now-s.watcher.Period-t.until)
			}
			if t.asleep = dormant; !dormant {
				s.dispatch(of)
			}
		}
	}
}

// repeat adds some weight to a thread's last stack.
func (s *Sampler) repeat(t *thread, weight time.Duration) {
	if p := s.processOf(t.Process); weight > 0 && t.sampled {
		t.until += weight
		e := source.Event{Kind: source.Sampled, Time: live.Now(), PID: p.pid, TID: t.TID, Sample: source.Sample{Weight: uint64(weight), User: source.Unchanged}}
		if len(p.waiting) > 0 {
			p.waiting = append(p.waiting, &e)
		} else {
			s.sink.Handle(&e)
		}
	}
}

func (s *Sampler) collect(r report) {
	thread := r.thread
	if !r.free {
		if thread.finishing = r.taken && thread.Process.Threads[thread.TID] != nil; thread.finishing {
			s.account(r.taker)
		}
		return
	}
	finished := thread.finishing
	s.idle, thread.finishing = append(s.idle, r.taker), false
	switch {
	case !s.watcher.Release(thread.Thread):
		delete(s.threads, thread.Thread)
	case !finished:
		s.account(r.taker)
	case s.options.Wall: // the sample stands for the rest of the call too
		s.repeat(thread, live.Now()-thread.until)
	case !s.options.SamplesOnly:
		s.repeat(thread, thread.PayWhole(s.watcher.Period))
	}
}

func (s *Sampler) account(t *taker) {
	thread := t.thread
	if t.taken && thread.firstStop == 0 {
		thread.firstStop = t.event.Time
	}
	// However deep its stack, a thread is kept for a small share of its time. But the
	// pauses grow to that by doubling, or one sample could stand for a whole run.
	if t.taken && !t.asleep {
		pause := min(time.Duration(s.options.OneIn)*(t.stopped+s.options.Latency), 4*t.stopped+t.event.Time-thread.firstStop)
		thread.NotBefore = max(thread.NotBefore, t.event.Time-s.watcher.Period) + pause
	}
	if t.denied {
		thread.NotBefore = live.Now() + source.TickPeriod
		thread.Pay(live.Now())
		pid, why := thread.Process.PID, "it is another user's, or has changed its privileges"
		if live.StatusOf(thread.TID).Number("TracerPid") != 0 {
			why = "a debugger has it"
		}
		s.sink.Handle(&source.Event{Kind: source.Noted, Time: live.Now(), PID: pid, Name: fmt.Sprintf("%s could not be sampled with ptrace: %s", thread.Name, why)})
	}
	if !t.taken {
		return
	}
	if s.options.Wall {
		t.event.Sample.Weight, thread.until, thread.asleep = uint64(t.event.Time-thread.until), t.event.Time, t.asleep
	}
	p := s.processOf(thread.Process)
	renamed := thread.name != thread.Name || t.program != p.program
	if t.event.Sample.Weight > 0 {
		thread.sampled = true
		if s.pass(p, &t.result); renamed {
			thread.name = thread.Name
			s.describe(&source.Event{Kind: source.Renamed, Time: t.event.Time, PID: p.pid, TID: thread.TID, Name: thread.name})
		}
	}
}

func (s *Sampler) threadEnded(of *watch.Thread) {
	t, p := s.threadOf(of), s.processOf(of.Process)
	if delete(s.threads, of); s.options.SamplesOnly {
		return
	}
	if !s.options.Wall {
		s.repeat(t, s.watcher.Arrears(of, t.sampled))
	} else if t.asleep {
		s.repeat(t, live.Now()-t.until)
	}
	if e := (&source.Event{Kind: source.Exited, Time: live.Now(), PID: p.pid, TID: t.TID}); t.sampled && t.TID != p.pid {
		s.reread(p, p.pid)
		s.sink.Handle(e)
	}
}

func (s *Sampler) processEnded(of *watch.Process) {
	const chance = 16 // periods that any sampler can miss
	if p := s.processes[of]; p != nil && p.program != "" {
		s.reread(p, p.pid)
		s.describe(&source.Event{Kind: source.Exited, Time: live.Now(), PID: p.pid, TID: p.pid})
	}
	if delete(s.processes, of); !s.options.SamplesOnly {
		s.lost += uint64(max(0, of.Unsampled/s.watcher.Period-chance))
		reapOrphans()
	}
}
