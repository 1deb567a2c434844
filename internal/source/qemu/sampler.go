//go:build linux

// Package qemu samples a foreign program under qemu-user. A signal takes a thread
// to the emulator's debugger stub, which gives its registers and then swallows the
// signal. Memory and mappings are read from the emulator's process.
package qemu

import (
	"errors"
	"os/exec"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/format/elfcore"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/gdbstub"
	"github.com/unspool/unspool/internal/source/ptrace"
	"github.com/unspool/unspool/internal/source/watch"
	"github.com/unspool/unspool/unwind"
)

// A Sampler samples the threads of one emulated process.
type Sampler struct {
	arch     *arch.Arch
	sysroot  string
	watcher  *watch.Watcher
	stop     chan struct{}
	stopOnce sync.Once

	name string
	pid  int
	// base is where the program's address zero is in the emulator.
	base uint64
	stub *stub
	sink source.Sink

	// One thread at a time is sent to the stub, through toSignal. It stays in
	// asked until it arrives.
	toSignal  chan int
	signalled chan bool
	sending   *watch.Thread
	asked     map[int]time.Duration

	// pace is nil if the rate is to be kept.
	pace      *pace
	notBefore time.Duration

	maps  []byte
	code  []live.Region // those of maps that the sink knows
	names map[int]string
}

// NewSampler prepares to sample, at a lower rate where that is needed, unless exact is set.
func NewSampler(a *arch.Arch, rate int, exact bool, sysroot string) *Sampler {
	s := &Sampler{
		arch: a, sysroot: sysroot, watcher: watch.New(time.Second / time.Duration(rate)), stop: make(chan struct{}),
		toSignal: make(chan int, 1), signalled: make(chan bool, 1), asked: map[int]time.Duration{}, names: map[int]string{},
	}
	if !exact {
		s.pace = new(pace)
	}
	return s
}

// Start has start start cmd under the emulator.
func (s *Sampler) Start(cmd *exec.Cmd, start func(*exec.Cmd) error) error {
	program, err := image.Open(cmd.Path)
	if err != nil {
		return err
	}
	defer program.Close()
	conn, err := gdbstub.Launch(s.arch, cmd, s.sysroot, start)
	if err != nil {
		return err
	}
	s.pid, s.name = cmd.Process.Pid, commandName(program.Path())
	auxv, err := conn.Auxv()
	if err == nil {
		err = s.findBase(program, elfcore.Auxv(s.arch, auxv)[elfcore.AuxEntry])
	}
	if err != nil {
		_ = cmd.Process.Kill()
		return errors.Join(err, conn.Close())
	}
	s.stub = newStub(conn, s.pid)
	live.GoOnOwnThread(func() {
		for tid := range s.toSignal {
			s.signalled <- ptrace.SignalUnlessWaiting(s.pid, tid, unix.SIGPROF)
		}
	})
	return nil
}

// commandName returns what the kernel would have called a program.
func commandName(path string) string {
	const longest = 15
	name := path[strings.LastIndexByte(path, '/')+1:]
	return name[:min(len(name), longest)]
}

// Capture does nothing, as a thread is walked while it is stopped.
func (*Sampler) Capture(int, capture.Recipe) {}

// Stop makes Run return. It may be called at any time, from any goroutine.
func (s *Sampler) Stop() { s.stopOnce.Do(func() { close(s.stop) }) }

// Close does nothing, as Run lets the program go.
func (*Sampler) Close() {}

// Run passes events to sink until Stop is called.
func (s *Sampler) Run(sink source.Sink) error {
	s.sink = sink
	s.emit(source.Event{Kind: source.Execed, TID: s.pid, Name: s.name})
	s.watcher.ThreadEnded = func(t *watch.Thread) {
		delete(s.asked, t.TID)
		delete(s.names, t.TID)
		s.emit(source.Event{Kind: source.Exited, TID: t.TID})
	}
	s.watcher.ProcessEnded = func(*watch.Process) {}
	s.watcher.Adopts = func(parent int) bool {
		if parent == s.pid {
			s.emit(source.Event{Kind: source.Noted, Name: "the processes that an emulated program starts are not sampled"})
		}
		return false
	}
	s.watcher.Add(s.pid)
	defer s.watcher.Close()
	s.stub.begin()

	timer := time.NewTimer(0)
	for due, tick, rescue := live.Now(), live.Now(), live.Now(); ; {
		select {
		case message := <-s.stub.incoming:
			s.stub.serve(message, s.arrived)
		case sent := <-s.signalled:
			s.noteSent(sent)
		case <-timer.C:
			now := live.Now()
			s.watcher.Poll(now)
			if s.askOne(now); now > rescue {
				const rescueEvery = 50 * time.Millisecond
				rescue = now + rescueEvery
				s.stub.rescue(s.arrived)
			}
			due = s.watcher.Pace(due, live.Now()-now)
			if timer.Reset(due - live.Now()); now > tick {
				tick = now + source.TickPeriod
				sink.Tick(0)
			}
		case <-s.stop:
			s.letGo()
			sink.Tick(0)
			return nil
		}
	}
}

func (s *Sampler) emit(e source.Event) {
	e.Time, e.PID = live.Now(), s.pid
	s.sink.Handle(&e)
}

// askOne picks the thread that is owed most.
func (s *Sampler) askOne(now time.Duration) {
	const patience = 100 * time.Millisecond
	for tid, since := range s.asked {
		if now-since < patience {
			return
		}
		if status := live.StatusOf(tid); !hasSignal(status, "SigPnd") && now-since > 10*patience {
			delete(s.asked, tid)
		}
	}
	if now < s.notBefore {
		return
	}
	var chosen *watch.Thread
	s.watcher.Due(now, func(t *watch.Thread) {
		if s.asked[t.TID] == 0 && (chosen == nil || t.Owed() > chosen.Owed()) && !blocksSignal(t.TID) {
			chosen = t
		}
	})
	if chosen != nil {
		s.ask(chosen)
	}
}

func hasSignal(s live.Status, set string) bool { return s.Signals(set)>>(unix.SIGPROF-1)&1 != 0 }

func blocksSignal(tid int) bool { return hasSignal(live.StatusOf(tid), "SigBlk") }

func (s *Sampler) ask(t *watch.Thread) {
	if s.sending == nil && !s.stub.closed {
		s.sending, s.asked[t.TID] = t, live.Now()
		s.toSignal <- t.TID
	}
}

func (s *Sampler) noteSent(sent bool) {
	if !sent {
		delete(s.asked, s.sending.TID)
	}
	s.sending = nil
}

// arrived is told of each thread that is in the stub, and says whether its signal
// is ours. It takes a sample if it can have the registers.
func (s *Sampler) arrived(tid, signal int, registers func(*unwind.Snapshot) bool) (ours bool) {
	const profileSignal = 27 // in GDB's numbering
	if signal != profileSignal || s.asked[tid] == 0 {
		return false
	}
	delete(s.asked, tid)
	var state unwind.Snapshot
	if p := s.watcher.Processes[s.pid]; p != nil && p.Threads[tid] != nil && registers(&state) {
		s.sample(p.Threads[tid], &state)
	}
	return true
}

func (s *Sampler) sample(t *watch.Thread, state *unwind.Snapshot) {
	s.updateMappings(state.PC)
	// Threads start with the emulator's name.
	if t.Name != s.names[t.TID] && t.Name != commandName(gdbstub.Emulator(s.arch)) {
		s.names[t.TID] = t.Name
		s.emit(source.Event{Kind: source.Renamed, TID: t.TID, Name: t.Name})
	}
	s.emit(source.Event{Kind: source.Sampled, TID: t.TID, Sample: source.Sample{
		Weight: uint64(t.Pay(live.Now())), User: source.NativeUser, PC: state.PC, Regs: state.Regs, Live: &source.Blocks{Size: capture.PageSize, Read: s.read},
	}})
	if s.sink.Idle(); s.pace != nil {
		s.notBefore = live.Now() + s.pace.after(state.PC, s.watcher.Period)
	}
}

// letGo hangs up while a thread is in the stub for our signal. At any other time,
// the emulator would die of the broken connection, or of a signal on its way.
func (s *Sampler) letGo() {
	for deadline := time.After(2 * time.Second); !s.stub.closed; {
		if p := s.watcher.Processes[s.pid]; p != nil && len(s.asked) == 0 && s.sending == nil {
			for tid := range p.Threads {
				if !blocksSignal(tid) && unix.Tgkill(s.pid, tid, unix.SIGPROF) == nil {
					s.asked[tid] = live.Now()
					break
				}
			}
		}
		select {
		case message := <-s.stub.incoming:
			s.stub.serve(message, func(tid, signal int, _ func(*unwind.Snapshot) bool) bool {
				ours := s.arrived(tid, signal, func(*unwind.Snapshot) bool { return false })
				s.stub.hangUp = ours && len(s.asked) == 0
				return ours
			})
		case sent := <-s.signalled:
			s.noteSent(sent)
		case <-deadline:
			return
		}
	}
}
