//go:build linux

package ptrace

import (
	"errors"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/watch"
	"github.com/unspool/unspool/unwind"
)

// A taker takes one sample at a time, on a thread of its own. Stopping a target
// can take long, as that must first get a CPU.
type taker struct {
	*Sampler
	start chan struct{}
	// The Sampler's goroutine owns the rest, except from start until it is done.
	order
	result
	runner capture.Runner
	// stat is read before the stop, to keep that short.
	stat []string
}

type order struct {
	thread *thread
	recipe capture.Recipe
	view   view
}

type result struct {
	// event is a sample if taken is set.
	event  source.Event
	taken  bool
	asleep bool
	// program tells one exec of a process from the next.
	program string
	// maps is set if the sample did not fit the order's view.
	maps []byte
	// stopped is how long the thread was kept, had this one had a CPU throughout.
	stopped time.Duration
	denied  bool
}

func (s *Sampler) newTaker() *taker {
	t := &taker{Sampler: s, start: make(chan struct{}, 1)}
	live.GoOnOwnThread(t.run)
	return t
}

func (t *taker) run() {
	for range t.start {
		t.result = result{}
		t.take()
		t.done <- report{t, true}
	}
}

// A report is a taker's result. One that is finishing a transfer reports twice: for
// its sample, and when it is free.
type report struct {
	*taker
	free bool
}

// Fields of the stat file.
const statFlags, statCodeStart, statCodeEnd, statStackStart, statEnvironmentEnd = 9, 26, 27, 28, 51

func (t *taker) take() {
	stat := t.thread.StatFields()
	if t.thread.Awaited {
		t.thread.AwaitRunning()
	}
	state := t.thread.Look() // last, as it is soon out of date
	if t.stat = stat; stat == nil || state != watch.Running && (state != watch.Asleep || !t.options.Wall) {
		return
	}
	flags, _ := strconv.ParseUint(stat[statFlags], 10, 64)
	stack, _ := strconv.ParseUint(stat[statStackStart], 10, 64)
	const forkedOnly, usualDelay = 0x40, 3 * time.Millisecond
	switch {
	case live.Native.WordSize == 8 && 1 < stack && stack <= math.MaxUint32:
		// A 32-bit program can be neither walked, nor stopped unnoticed.
		t.capture(new(unwind.Snapshot), false, live.Now())
		t.asleep = state == watch.Asleep
	case state == watch.Asleep:
		t.takeAsleep()
	case flags&forkedOnly != 0 && t.thread.TID == t.thread.Process.PID && t.thread.Used() < usualDelay && os.Geteuid() != 0:
		// It is about to call exec, and a setuid program would lose its rights.
	default:
		t.takeStopped()
	}
	// The sample may be of a program that the thread has started meanwhile.
	if after := t.thread.StatFields(); t.taken && after != nil && after[statStackStart] != "0" && programOf(after) != t.program {
		t.taken = false
	}
}

func programOf(stat []string) string {
	return stat[statCodeStart] + " " + stat[statCodeEnd] + " " + stat[statStackStart] + " " + stat[statEnvironmentEnd]
}

func (t *taker) takeStopped() {
	target, err := seize(t.thread.TID)
	if err != nil {
		t.denied = errors.Is(err, os.ErrPermission) && !live.StatusOf(t.thread.TID).Ended()
		return
	}
	await := target.await
	if t.thread.OnCPU {
		await = target.awaitAwake
	}
	why := await()
	if why == ended {
		return
	}
	began, worked := live.Now(), ownCPUTime()
	defer t.thread.Stopped()
	var finish func() bool
	t.holding.RLock()
	defer t.holding.RUnlock()
	if why != otherwise {
		c := hideInterruption(target.tid)
		var s unwind.Snapshot
		if c.made { // which may be exec
			t.stat = t.thread.StatFields()
		}
		if t.counts(&c) && target.tid == t.thread.TID && t.stat != nil {
			if err := Registers(target.tid, &s); err == nil || errors.Is(err, errForeign) {
				t.capture(&s, err == nil, began)
			}
		}
		finish = target.unfinished(&c)
	}
	t.stopped = ownCPUTime() - worked
	if finish != nil {
		t.done <- report{t, false}
	}
	if finish == nil || finish() {
		target.release()
	}
}

// counts reports whether a stop shows where the thread's time went. One that finds
// it off its CPU in a system call mostly shows where it lost that CPU.
func (t *taker) counts(c *call) bool {
	switch {
	case t.options.Wall || !c.made:
		return !c.newborn
	case c.newborn || c.blocked || t.options.UserOnly:
		return false
	}
	return t.thread.OnCPU || !t.thread.MayBeWaking && !c.schedules()
}

func ownCPUTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used)
	return time.Duration(used.Nano())
}

// takeAsleep uses the pc and sp that the kernel publishes while a thread sleeps.
func (t *taker) takeAsleep() {
	fields := strings.Fields(string(t.thread.Read(watch.Syscall, make([]byte, 256))))
	if len(fields) < 3 {
		return
	}
	// Only a stop gives the thread pointer, which then holds for good.
	if number, err := strconv.ParseUint(fields[0], 10, 64); err == nil && t.thread.pointer == 0 && keepsItsDeadline(number) {
		t.takeStopped()
		return
	}
	s := unwind.Snapshot{ThreadPointer: t.thread.pointer}
	sp, _ := strconv.ParseUint(fields[len(fields)-2], 0, 64)
	s.PC, _ = strconv.ParseUint(fields[len(fields)-1], 0, 64)
	s.Regs.Set(live.Native.SP, sp)
	t.capture(&s, true, live.Now())
	t.taken = t.taken && sp != 0 && t.thread.Unchanged()
	t.asleep = true
}

func (t *taker) capture(s *unwind.Snapshot, native bool, now time.Duration) {
	thread, stat := t.thread, t.stat
	t.taken, t.program = true, programOf(stat)
	t.event = source.Event{Kind: source.Sampled, Time: now, PID: thread.Process.PID, TID: thread.TID}
	sample := &t.event.Sample
	sample.Weight, sample.User = uint64(thread.Pay(now)), source.ForeignUser
	// A short process may be gone a moment after it is let go.
	if r := live.RegionFrom(t.view.regions, s.PC); t.program != t.view.program || native && (r == nil || r.Start > s.PC) {
		t.maps, _ = live.Maps(thread.TID)
		t.view.regions = live.ParseRegions(t.maps)
	}
	if !native {
		return
	}
	thread.pointer = s.ThreadPointer
	sample.User, sample.PC, sample.Regs, sample.ThreadPointer = source.NativeUser, s.PC, s.Regs, s.ThreadPointer

	sp := s.Regs.Values[live.Native.SP]
	vars := [capture.Vars]uint64{capture.SP: sp, capture.PC: s.PC, capture.ThreadPointer: s.ThreadPointer, capture.StackTop: s.ThreadPointer}
	if thread.TID == thread.Process.PID {
		vars[capture.StackTop], _ = strconv.ParseUint(stat[statStackStart], 10, 64)
	}
	t.runner.Reset(t, thread.likely)
	t.runner.Run(t.recipe, vars, &s.Regs, t)
	if start, end := capture.FindSignalStack(sp, t.runner.Windows); end != 0 {
		vars[capture.SignalStack], vars[capture.SignalStackEnd] = start, end
		t.runner.Run(t.recipe, vars, &s.Regs, t)
	}
	sample.Windows, thread.likely = t.runner.Windows, t.runner.Likely(thread.likely[:0])
}

// Read implements capture.Target.
func (t *taker) Read(addr uint64, p []byte) int { return live.Read(t.thread.TID, addr, p) }

// ReadAll implements capture.Target.
func (t *taker) ReadAll(windows []unwind.Window) { live.ReadAll(t.thread.TID, windows) }

// RegionEnd implements capture.Target. The first thread's stack may have grown
// since the view was read.
func (t *taker) RegionEnd(addr uint64) uint64 {
	if r := live.RegionFrom(t.view.regions, addr); r != nil && (r.Start <= addr || r.Path == "[stack]") {
		return r.End
	}
	return 0
}

// A view is what a process had mapped when that was last read. It never changes.
type view struct {
	program string
	regions []live.Region
}
