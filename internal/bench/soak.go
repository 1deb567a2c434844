//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"time"

	"github.com/unspool/unspool/internal/live"
)

// soak records 500 threads and a stream of short processes, with the three
// samplers at once, and compares the recorder at half time and at the end. The first
// minutes fill its caches, which are bounded.
func (b *bench) soak() {
	const workload = `bash -c './crowd 500 1000000 4000 & while ((SECONDS < 605)); do ls /usr >/dev/null; done; kill $!'`
	b.Run("gcc deny.c -o deny; gcc -O2 -pthread crowd.c -o crowd")
	var recorders []*exec.Cmd
	for i, u := range users {
		cmd := b.Command(fmt.Sprintf("exec %s./unspool record -e cpu-clock -o soak%d -- %s", u.prefix, i, workload))
		b.check(cmd.Start())
		recorders = append(recorders, cmd)
	}
	type size struct{ kilobytes, files int }
	measure := func(after time.Duration) (sizes []size) {
		time.Sleep(after)
		for _, cmd := range recorders {
			pid := behindFront(cmd.Process.Pid)
			files, _ := live.Numbered(fmt.Sprintf("/proc/%d/fd", pid))
			s := size{files: len(files)}
			_, _ = fmt.Sscan(live.StatusOf(pid).Field("VmRSS"), &s.kilobytes)
			sizes = append(sizes, s)
		}
		return sizes
	}
	early, late := measure(5*time.Minute), measure(5*time.Minute)
	for i, cmd := range recorders {
		b.check(cmd.Wait())
		r := b.readProfile(fmt.Sprint("soak", i))
		row("500 threads and short processes, after 5 and 10 minutes: "+r.Sampler,
			fmt.Sprintf("%d and %d MB, %d and %d open files, %d of %d lost", early[i].kilobytes/1000, late[i].kilobytes/1000, early[i].files, late[i].files, r.Lost, r.Samples),
			"", "no leak, none lost", r.Lost == 0 && late[i].kilobytes < early[i].kilobytes*5/4 && late[i].files < early[i].files*5/4)
	}
}
