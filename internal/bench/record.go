//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/unspool/unspool/internal/oracle"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/testprog"
)

const (
	compile   = testprog.Compile
	interpret = `python3.11d -c 'import json; [len(json.loads(json.dumps([{"k": i} for i in range(1000)]))) for _ in range(6000)]'`
)

// perfEvents records the compiler with perf, once, and returns what that saw.
func (b *bench) perfEvents() []*source.Event {
	if b.perfRun == nil {
		b.perfRun = new(b.recorder(oracle.PerfRecord + " " + compile))
	}
	events, err := oracle.PerfEvents(b.File("perf.data"))
	b.check(err)
	return events
}

type recording struct {
	usage
	Samples, Lost int
	Sampler       string
}

func (b *bench) recordWithUnspool(command string) recording {
	used := b.recorder("./unspool record -e cpu-clock -- " + command)
	r := b.readProfile(defaultProfile)
	r.usage = used
	return r
}

const defaultProfile = "profile.unspool"

func (b *bench) readProfile(file string) (r recording) {
	b.check(json.Unmarshal([]byte(b.Run("./unspool report --json --top 1 "+file)), &r))
	return r
}

func percent(part, whole int) string { return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(whole)) }

func (b *bench) record() {
	same, err := oracle.SameStacks(b.perfEvents(), b.Run(oracle.PerfScript))
	b.check(err)
	cold := b.recordWithUnspool(compile)
	row("`clang++ -O2`: complete stacks among perf's samples", percent(same.OursComplete, same.Samples),
		"perf: "+percent(same.PerfComplete, same.Samples), "as many", same.OursComplete >= same.PerfComplete)
	row("the same return addresses, where both are complete", fmt.Sprintf("%d of %d", same.Same, same.Both), "perf", "all", same.Same == same.Both)
	ours, theirs := float64(len(b.Read("profile.unspool")))/1e6, float64(len(b.Read("perf.data")))/1e6
	row("file size", fmt.Sprintf("%.1f MB", ours), fmt.Sprintf("perf: %.0f MB (%.0fx)", theirs, theirs/ours), "100x", theirs >= 100*ours)

	cpu := cold.cpu + b.timed("", "./unspool report --tree").cpu
	const perfReport = "perf report -i perf.data --stdio >/dev/null 2>&1"
	perfCPU, finished := b.treeCPU(perfReport+" --inline", time.Minute)
	perfCPU += b.perfRun.cpu
	row("CPU of record and report, with inlines, cold", fmt.Sprintf("%.2f s", cpu),
		fmt.Sprintf("perf: %s%.1f s (%.0fx)", map[bool]string{false: "over "}[finished], perfCPU, perfCPU/cpu), "5x", perfCPU >= 5*cpu)
	perfCPU, _ = b.treeCPU(perfReport+" --no-inline", time.Minute)
	perfCPU += b.perfRun.cpu
	row("the same, against perf without inlines", fmt.Sprintf("%.2f s", cpu), fmt.Sprintf("perf: %.1f s (%.0fx)", perfCPU, perfCPU/cpu), "", true)

	b.Run("for i in $(seq 3); do cat /usr/bin/python3.11d; done >input")
	for _, w := range []struct{ name, command string }{
		{"`xz -T2`", "xz -T2 -c input >/dev/null"},
		{"CPython, DWARF cold", interpret},
		{"CPython, DWARF cached", interpret},
		{"`clang++ -O2`", compile},
	} {
		r := b.recordWithUnspool(w.command)
		share := 100 * r.cpu / r.childCPU
		row(fmt.Sprintf("The recorder on %s, %.0f s of CPU", w.name, r.childCPU), fmt.Sprintf("%.2f%%, %.0f MB, %d lost", share, r.memory, r.Lost),
			"", "1%, 100 MB, 0 lost", share <= 1 && r.memory <= 100 && r.Lost == 0)
	}
}
