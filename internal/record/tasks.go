//go:build linux

package record

import (
	"time"

	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/space"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

type mapping = space.Mapping[*live.Binary]

// tasks follows the processes and threads that are alive. Each enters the
// profile with its first sample.
type tasks struct {
	out       *profile.Writer
	processes map[int]*process
	ended     func(pid int)
}

// A process is one program that a pid runs.
type process struct {
	profile.Process
	id      profile.ProcessID
	space   *space.Space[*live.Binary]
	threads map[int]*thread
	// starting is set from exec until a sample shows the new program's state.
	starting bool
	recorded map[*mapping]profile.MappingID
	// anonymous stands for all of this process's code that has no file.
	anonymous *live.Binary
	// calls remembers which addresses of anonymous code follow a call.
	calls map[uint64]bool
}

type thread struct {
	profile.Thread
	id      profile.ThreadID
	history unwind.History
}

// process returns the process of a pid, even one whose start was not seen.
func (t *tasks) process(pid int) *process {
	if p := t.processes[pid]; p != nil {
		return p
	}
	return t.start(pid, "[unknown]", space.New[*live.Binary](), 0)
}

func (t *tasks) start(pid int, name string, code *space.Space[*live.Binary], now time.Duration) *process {
	if old := t.processes[pid]; old != nil {
		old.clear(t, now)
	}
	p := &process{Process: profile.Process{PID: pid, Name: name}, space: code, threads: map[int]*thread{}}
	p.thread(pid)
	t.processes[pid] = p
	return p
}

func (p *process) thread(tid int) *thread {
	if p.threads[tid] == nil {
		p.threads[tid] = &thread{Thread: profile.Thread{TID: tid, Name: p.Name}}
	}
	return p.threads[tid]
}

func (t *tasks) fork(e *source.Event, now time.Duration) {
	parent := t.process(e.ParentPID)
	child := parent
	if e.PID != e.ParentPID {
		child = t.start(e.PID, parent.Name, parent.space.Fork(now), now)
	}
	child.thread(e.TID).Name = parent.thread(e.ParentTID).Name
}

func (t *tasks) exec(pid int, name string, now time.Duration) {
	t.start(pid, name, space.New[*live.Binary](), now).starting = true
}

func (t *tasks) rename(e *source.Event) {
	thread := t.process(e.PID).thread(e.TID)
	if thread.Name = e.Name; thread.id != 0 {
		t.out.RenameThread(thread.id, e.Name)
	}
}

func (t *tasks) exit(e *source.Event, now time.Duration) {
	p := t.process(e.PID)
	if delete(p.threads, e.TID); len(p.threads) == 0 {
		p.clear(t, now)
		delete(t.processes, e.PID)
		t.ended(e.PID)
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
func (p *process) add(t *tasks, m *source.Mapping, binary *live.Binary, now time.Duration) {
	if binary.Anonymous {
		if p.anonymous == nil {
			p.anonymous = binary
		}
		binary = p.anonymous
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
	p.recorded, p.calls, p.space = nil, nil, space.New[*live.Binary]()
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
