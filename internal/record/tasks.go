package record

import (
	"time"

	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/space"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

type mapping = space.Mapping[*source.Binary]

// tasks follows the processes and threads that are alive. Each enters the
// profile with its first sample.
type tasks struct {
	out       *profile.Writer
	processes map[int]*process
	// runtimes returns those of a new process.
	runtimes func(*process) *vm.Process
	// replaced is told of a program that has ended, and ended of a pid.
	replaced func(*process)
	ended    func(pid int)
	// leaving has the threads that have ended, in order. The kernel's last work
	// for one can still be sampled.
	leaving []departure
}

type departure struct {
	process *process
	thread  *thread
	at      time.Duration
}

// A process is one program that a pid runs.
type process struct {
	profile.Process
	id      profile.ProcessID
	space   *space.Space[*source.Binary]
	threads map[int]*thread
	running int // of the threads
	demand
	// starting is set from exec until a sample shows the new program's state.
	starting bool
	// forkedAt is zero unless it is a copy of another.
	forkedAt time.Duration
	recorded map[*mapping]profile.MappingID
	// anonymous stands for all of this process's code that has no file.
	anonymous *source.Binary
	// calls remembers which addresses of anonymous code follow a call.
	calls map[uint64]bool
}

type thread struct {
	profile.Thread
	id      profile.ThreadID
	history unwind.History
	exited  bool
	// last and lastStop are the user frames of its last sample.
	last     unwind.Node
	lastStop unwind.Stop
}

func (t *tasks) start(pid int, name string, code *space.Space[*source.Binary], now time.Duration) *process {
	if old := t.processes[pid]; old != nil {
		old.runtimes.Close()
		old.clear(t, now)
		old.running = 0
		t.replaced(old)
	}
	p := &process{Process: profile.Process{PID: pid, Name: name}, space: code, threads: map[int]*thread{}}
	p.thread(pid)
	p.runtimes = t.runtimes(p)
	t.processes[pid] = p
	return p
}

// adopt starts a process that was running already.
func (t *tasks) adopt(pid int, name string, now time.Duration) *process {
	return t.start(pid, name, space.New[*source.Binary](), now)
}

func (t *tasks) exec(pid int, name string, now time.Duration) *process {
	p := t.adopt(pid, name, now)
	p.starting = true
	return p
}

func (p *process) thread(tid int) *thread {
	if p.threads[tid] == nil {
		p.threads[tid] = &thread{Thread: profile.Thread{TID: tid, Name: p.Name}}
		p.running++
	}
	return p.threads[tid]
}

// fork returns the process of the new thread.
func (t *tasks) fork(parent *process, e *source.Event, now time.Duration) *process {
	name, child := parent.Name, parent
	if creator := parent.threads[e.ParentTID]; creator != nil {
		name = creator.Name
	}
	if e.PID != e.ParentPID {
		child = t.start(e.PID, parent.Name, parent.space.Fork(now), now)
		child.forkedAt = now
	} else if old := child.threads[e.TID]; old != nil && old.exited {
		delete(child.threads, e.TID)
	}
	child.thread(e.TID).Name = name
	return child
}

func (t *tasks) rename(p *process, e *source.Event) {
	thread := p.thread(e.TID)
	if thread.Name = e.Name; thread.id != 0 {
		t.out.RenameThread(thread.id, e.Name)
	}
}

func (t *tasks) exit(e *source.Event, now time.Duration) {
	const lastWork = time.Second
	for ; len(t.leaving) > 0 && now-t.leaving[0].at > lastWork; t.leaving = t.leaving[1:] {
		d := t.leaving[0]
		if t.leaving[0] = (departure{}); d.process.threads[d.thread.TID] == d.thread {
			delete(d.process.threads, d.thread.TID)
		}
		if len(d.process.threads) == 0 && t.processes[d.process.PID] == d.process {
			delete(t.processes, d.process.PID)
		}
	}
	p := t.processes[e.PID]
	if p == nil || p.thread(e.TID).exited {
		return
	}
	thread := p.threads[e.TID]
	thread.exited, thread.history = true, unwind.History{}
	t.leaving = append(t.leaving, departure{p, thread, now})
	if p.running--; p.running == 0 {
		p.runtimes.Close()
		p.clear(t, now)
		t.replaced(p)
		t.ended(p.PID)
	}
}

func (t *tasks) processID(p *process) profile.ProcessID {
	if p.id == 0 {
		p.id = t.out.AddProcess(p.Process)
	}
	return p.id
}

func (t *tasks) threadID(p *process, thread *thread) profile.ThreadID {
	if thread.id == 0 {
		thread.Process = t.processID(p)
		thread.id = t.out.AddThread(thread.Thread)
	}
	return thread.id
}

// add maps code into the process.
func (p *process) add(t *tasks, m *source.Mapping, binary *source.Binary, now time.Duration) {
	if binary.Anonymous && binary.Generated == nil {
		if p.anonymous == nil {
			p.anonymous = binary
		}
		binary = p.anonymous
		// Some JITs make a page writable, and executable again, for each function.
		if old := p.space.Find(m.Start); old != nil && old.Code == binary && old.End >= m.End {
			p.calls = nil
			return
		}
	}
	for _, old := range p.space.Map(mapping{Start: m.Start, End: m.End, Offset: m.Offset, Since: now, Code: binary}) {
		p.calls = nil
		if id := p.recorded[old]; id != 0 {
			t.out.EndMapping(id, now)
			delete(p.recorded, old)
		}
	}
}

// clear unmaps everything.
func (p *process) clear(t *tasks, now time.Duration) {
	for _, id := range p.recorded {
		t.out.EndMapping(id, now)
	}
	p.recorded, p.calls, p.space = nil, nil, space.New[*source.Binary]()
}

// record puts a mapping that a stack passes through in the profile.
func (p *process) record(t *tasks, m *mapping, module profile.ModuleID, bias uint64) {
	if p.recorded[m] != 0 {
		return
	}
	if p.recorded == nil {
		p.recorded = map[*mapping]profile.MappingID{}
	}
	p.recorded[m] = t.out.AddMapping(profile.Mapping{Process: t.processID(p), Module: module, Start: m.Start, End: m.End, Bias: bias, Since: m.Since})
}
