//go:build linux

package watch

import (
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/live"
)

// births finds new tasks by the last id that the kernel gave out, which costs one
// read while there are none.
type births struct {
	loadavg int
	last    int
	// late has the ids that were given out but not yet in /proc.
	late []int
	// listed has the processes of the last full listing.
	listed []int
	polls  int
	// cpuShare is the part of its time that a runnable thread spends on a CPU.
	cpuShare float64
}

func (b *births) open() {
	b.loadavg, _ = unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	b.last = b.read()
	b.listed, _ = live.Numbered("/proc")
}

func (b *births) close() { _ = unix.Close(b.loadavg) }

// read returns zero where the file is faked, as under gVisor.
func (b *births) read() (last int) {
	var buffer [128]byte
	var load float64
	var runnable, all int
	n, _ := unix.Pread(b.loadavg, buffer[:], 0)
	_, _ = fmt.Sscanf(string(buffer[:max(n, 0)]), "%f %f %f %d/%d %d", &load, &load, &load, &runnable, &all, &last)
	b.cpuShare = min(1, float64(runtime.NumCPU())/float64(max(1, runnable-1)))
	return last
}

func (w *Watcher) findNewTasks() {
	const mostOneByOne, pollsBetweenListings = 512, 64
	b := &w.births
	last := b.read()
	if b.polls++; b.polls%pollsBetweenListings == 0 && last == 0 || last < b.last || last > b.last+mostOneByOne {
		w.listAll()
		b.last = last
	}
	for _, id := range b.late {
		w.examine(id)
	}
	for b.late = b.late[:0]; b.last < last; b.last++ {
		if !w.examine(b.last + 1) {
			b.late = append(b.late, b.last+1)
		}
	}
}

func (w *Watcher) listAll() {
	for _, p := range w.Processes {
		w.listThreads(p, true)
	}
	pids, _ := live.Numbered("/proc")
	fresh := slices.DeleteFunc(slices.Clone(pids), func(pid int) bool {
		_, found := slices.BinarySearch(w.births.listed, pid)
		return found || w.Adopts == nil
	})
	// Ids wrap around, so a child can come before its parent.
	for known := -1; known != len(w.Processes); {
		known = len(w.Processes)
		for _, pid := range fresh {
			w.examine(pid)
		}
	}
	w.births.listed = pids
}

// examine reports whether there is such a task.
func (w *Watcher) examine(id int) bool {
	s := live.StatusOf(id)
	pid := s.Number("Tgid")
	if p := w.Processes[pid]; p != nil {
		w.addThread(p, id, true)
	} else if pid == id && w.Adopts != nil && w.Adopts(s.Number("PPid")) {
		w.listThreads(w.addProcess(pid), true)
	}
	return s != ""
}
