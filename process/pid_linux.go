package process

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/ptrace"
	"github.com/unspool/unspool/internal/stopped"
	"github.com/unspool/unspool/unwind"
)

// ReadPID returns the stacks of a running process, which goes on as it was. A
// thread that sleeps in the kernel is left alone if its stack can be read so.
// The others are stopped together, for as long as their stacks are being read.
func ReadPID(pid int, o Options) (*Stacks, error) {
	a := live.Native
	if a == nil {
		return nil, fmt.Errorf("the processes of a %s machine cannot be read", runtime.GOARCH)
	}
	r := &pidReader{pid: pid}
	tids, _ := live.Threads(pid)
	if len(tids) == 0 {
		return nil, fmt.Errorf("there is no process %d", pid)
	}
	// Its first thread may have ended, and then has no memory.
	r.alive = tids[len(tids)-1]
	if !r.isZombie(pid) {
		r.alive = pid
	}
	code := stopped.NewCode(a, r.memory())
	mappings, err := stopped.NewLive(r.alive, code, o.DebugDirs)
	if err != nil {
		return nil, err
	}
	defer mappings.Close()
	if err := mappings.Update(); err != nil {
		return nil, r.explain(err)
	}
	if other := code.OtherArch(); other != "" {
		return nil, fmt.Errorf("process %d runs %s, which is not for %s", pid, other, a.Name)
	}
	code.Warm()

	r.collector = newCollector(a, code, o)
	// A runtime's own threads can be read only while nothing runs.
	stopAll := code.HasRuntime() && len(code.Runtimes.Schedulers()) > 0
	tids = slices.DeleteFunc(tids, func(tid int) bool { return r.isZombie(tid) || !stopAll && r.readAsleep(tid) })
	code.Refresh = func() { code.Refresh, _ = nil, mappings.Update() }
	if err := r.readStopped(tids); err != nil {
		return nil, r.explain(err)
	}
	if len(r.walks) == 0 {
		return nil, fmt.Errorf("process %d has ended", pid)
	}
	return r.finish(), nil
}

type pidReader struct {
	*collector
	pid, alive int
}

func (r *pidReader) memory() *source.Blocks {
	return &source.Blocks{Size: 4096, Read: func(addr uint64, p []byte) int { return live.Read(r.alive, addr, p) }}
}

func (r *pidReader) file(tid int, name string) string { return live.ThreadFile(r.pid, tid, name) }

func (r *pidReader) isZombie(tid int) bool { return live.StatusOf(tid).Ended() }

func (r *pidReader) explain(err error) error {
	if !errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("process %d: %w", r.pid, err)
	}
	if tracer := live.StatusOf(r.pid).Number("TracerPid"); tracer != 0 {
		return fmt.Errorf("process %d is already being traced, by process %d; end that first", r.pid, tracer)
	}
	return fmt.Errorf("attaching to process %d is denied; run as root or with CAP_SYS_PTRACE, or as its owner with kernel.yama.ptrace_scope at 0", r.pid)
}

// readAsleep walks a thread from the pc and sp that the kernel publishes while
// it sleeps. Stopping it would cut a write short, or restart a timeout.
func (r *pidReader) readAsleep(tid int) bool {
	// The counts of context switches come last, and show whether it ran meanwhile.
	state := func() string {
		_, switches, _ := strings.Cut(r.file(tid, "status"), "voluntary_ctxt_switches")
		return switches + "\n" + r.file(tid, "syscall")
	}
	before := state()
	fields := strings.Fields(before)
	if r.Registers || r.arch.ThumbBit != 0 || len(fields) < 2 {
		return false
	}
	sp, spErr := strconv.ParseUint(fields[len(fields)-2], 0, 64)
	pc, pcErr := strconv.ParseUint(fields[len(fields)-1], 0, 64)
	if spErr != nil || pcErr != nil || !strings.HasPrefix(fields[len(fields)-1], "0x") {
		return false
	}
	s := unwind.Snapshot{PC: pc, Memory: r.memory()}
	s.Regs.Set(r.arch.SP, sp)
	w := r.walk(Thread{TID: tid, Name: r.file(tid, "comm")}, &s)
	if w.thread.Stop != unwind.Root || state() != before {
		return false
	}
	r.walks = append(r.walks, w)
	return true
}

func (r *pidReader) readStopped(tids []int) error {
	names := map[int]string{}
	for _, tid := range tids {
		names[tid] = r.file(tid, "comm")
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var held []*ptrace.Held
	var denied error
	for _, tid := range tids {
		// Any other failure is that of a thread which has just ended.
		if h, err := ptrace.Interrupt(tid); err == nil {
			held = append(held, h)
		} else if errors.Is(err, fs.ErrPermission) && !r.isZombie(tid) {
			denied = err
			break
		}
	}
	held = slices.DeleteFunc(held, func(h *ptrace.Held) bool { return !h.Await() })
	for _, h := range held {
		defer h.Release()
	}
	if denied != nil {
		return denied
	}
	memory := r.memory()
	for _, h := range held {
		s := unwind.Snapshot{Memory: memory}
		if err := ptrace.Registers(h.TID, &s); err != nil {
			r.problems = append(r.problems, err)
			continue
		}
		r.walks = append(r.walks, r.walk(Thread{TID: h.TID, Name: names[h.TID]}, &s))
	}
	slices.SortFunc(r.walks, func(a, b walk) int { return a.thread.TID - b.thread.TID })
	r.addTasks(memory)
	return nil
}
