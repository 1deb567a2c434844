//go:build linux

package perf

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/profile"
)

// An Event is what triggers samples.
type Event struct {
	Name string
	Unit profile.Unit

	kind   uint32
	config uint64
	// inKernel is set for an event that never happens in user code.
	inKernel bool
}

func software(config uint64) Event {
	return Event{Unit: profile.Events, kind: unix.PERF_TYPE_SOFTWARE, config: config}
}

func hardware(config uint64) Event {
	return Event{Unit: profile.Events, kind: unix.PERF_TYPE_HARDWARE, config: config}
}

func loadMisses(cache uint64) Event {
	config := cache | unix.PERF_COUNT_HW_CACHE_OP_READ<<8 | unix.PERF_COUNT_HW_CACHE_RESULT_MISS<<16
	return Event{Unit: profile.Events, kind: unix.PERF_TYPE_HW_CACHE, config: config}
}

// events go by the names that perf gives them.
var events = map[string]Event{
	"cycles":                {Unit: profile.Cycles, kind: unix.PERF_TYPE_HARDWARE, config: unix.PERF_COUNT_HW_CPU_CYCLES},
	"cpu-clock":             {Unit: profile.Nanoseconds, kind: unix.PERF_TYPE_SOFTWARE, config: unix.PERF_COUNT_SW_CPU_CLOCK},
	"task-clock":            {Unit: profile.Nanoseconds, kind: unix.PERF_TYPE_SOFTWARE, config: unix.PERF_COUNT_SW_TASK_CLOCK},
	"context-switches":      {Unit: profile.Events, kind: unix.PERF_TYPE_SOFTWARE, config: unix.PERF_COUNT_SW_CONTEXT_SWITCHES, inKernel: true},
	"cpu-migrations":        {Unit: profile.Events, kind: unix.PERF_TYPE_SOFTWARE, config: unix.PERF_COUNT_SW_CPU_MIGRATIONS, inKernel: true},
	"page-faults":           software(unix.PERF_COUNT_SW_PAGE_FAULTS),
	"minor-faults":          software(unix.PERF_COUNT_SW_PAGE_FAULTS_MIN),
	"major-faults":          software(unix.PERF_COUNT_SW_PAGE_FAULTS_MAJ),
	"instructions":          hardware(unix.PERF_COUNT_HW_INSTRUCTIONS),
	"cache-references":      hardware(unix.PERF_COUNT_HW_CACHE_REFERENCES),
	"cache-misses":          hardware(unix.PERF_COUNT_HW_CACHE_MISSES),
	"branches":              hardware(unix.PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
	"branch-misses":         hardware(unix.PERF_COUNT_HW_BRANCH_MISSES),
	"L1-dcache-load-misses": loadMisses(unix.PERF_COUNT_HW_CACHE_L1D),
	"L1-icache-load-misses": loadMisses(unix.PERF_COUNT_HW_CACHE_L1I),
	"LLC-load-misses":       loadMisses(unix.PERF_COUNT_HW_CACHE_LL),
	"dTLB-load-misses":      loadMisses(unix.PERF_COUNT_HW_CACHE_DTLB),
	"iTLB-load-misses":      loadMisses(unix.PERF_COUNT_HW_CACHE_ITLB),
}

func findEvent(name string) (Event, error) {
	event, known := events[name]
	if digits, raw := strings.CutPrefix(name, "r"); raw && !known {
		config, err := strconv.ParseUint(digits, 16, 64)
		event, known = Event{Unit: profile.Events, kind: unix.PERF_TYPE_RAW, config: config}, err == nil
	}
	if !known {
		return Event{}, fmt.Errorf("there is no event %q; choose from %s, or a raw one such as r00c0",
			name, strings.Join(slices.Sorted(maps.Keys(events)), ", "))
	}
	event.Name = name
	return event, nil
}
