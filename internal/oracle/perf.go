//go:build linux

package oracle

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/record"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/perffile"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// PerfRecord records user-space stacks as well as perf can, into perf.data.
const PerfRecord = "perf record -q -N -e cpu-clock:u -F 999 -m 4M --call-graph dwarf,65528 -o perf.data"

// PerfScript prints the stacks of perf.data in the form that SameStacks reads.
const PerfScript = "perf script -i perf.data --no-inline --max-stack 4096 --ns -F tid,time,ip,sym,dso"

type eventList []*source.Event

func (l *eventList) Handle(e *source.Event) { *l = append(*l, e.Clone()) }
func (*eventList) Idle()                    {}
func (*eventList) Tick(uint64)              {}

// PerfEvents returns the events of a perf.data file, in order.
func PerfEvents(path string) ([]*source.Event, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var events eventList
	reader, err := perffile.NewReader(perffile.Options{Begin: func(profile.Header, *arch.Arch, source.Host) (source.Sink, error) { return &events, nil }})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	err = reader.Read(file, bufio.NewReader(file))
	return events, err
}

// Replay sends events through the recorder's pipeline.
func Replay(events []*source.Event) (*profile.Profile, error) {
	var file bytes.Buffer
	out, err := profile.NewWriter(&file, profile.Header{})
	if err != nil {
		return nil, err
	}
	host, err := live.NewHost(new(image.Loader))
	if err != nil {
		return nil, err
	}
	defer host.Close()
	pipeline := record.New(out, record.Options{Arch: arch.AMD64, Host: host, Failed: func() {}})
	for _, e := range events {
		pipeline.Handle(e)
	}
	if _, _, err := pipeline.Finish(0); err != nil {
		return nil, err
	}
	return profile.Read(&file)
}

// A StackAgreement counts the samples of one perf.data file.
type StackAgreement struct {
	Samples, OursComplete, PerfComplete int
	// Both counts those that are complete in both, and Same those of them with
	// the same return addresses.
	Both, Same int
	Example    string
}

// SameStacks compares our walks of events with the output of PerfScript.
func SameStacks(events []*source.Event, script string) (StackAgreement, error) {
	var a StackAgreement
	p, err := Replay(events)
	if err != nil {
		return a, err
	}
	theirs := parseScript(script)
	start := events[slices.IndexFunc(events, func(e *source.Event) bool { return e.Time != 0 })].Time
	offsets := newOffsets(p, events)
	for _, s := range p.Samples {
		want, found := theirs[sampleKey{p.Threads[s.Thread].TID, s.Time + start}]
		if !found {
			return a, fmt.Errorf("perf printed no sample at %v", s.Time)
		}
		a.Samples++
		if s.Stop == unwind.Root {
			a.OursComplete++
		}
		if want.complete {
			a.PerfComplete++
		}
		if s.Stop != unwind.Root || !want.complete {
			continue
		}
		var got []uint64
		for id := s.Stack; id != 0; id = p.Stacks[id].Parent {
			got = append(got, offsets.of(&p.Locations[p.Stacks[id].Location]))
		}
		if a.Both++; slices.Equal(got, want.offsets) {
			a.Same++
		} else if a.Example == "" {
			a.Example = fmt.Sprintf("the sample at %v is\n%x, but perf says\n%x", s.Time, got, want.offsets)
		}
	}
	return a, nil
}

type sampleKey struct {
	tid  int
	time time.Duration
}

// A perfStack has file offsets, with one taken off each return address.
type perfStack struct {
	offsets  []uint64
	complete bool
}

func parseScript(script string) map[sampleKey]perfStack {
	stacks := map[sampleKey]perfStack{}
	for sample := range strings.SplitSeq(strings.TrimSpace(script), "\n\n") {
		lines := strings.Split(strings.TrimSpace(sample), "\n")
		tid, stamp, _ := strings.Cut(lines[0], " ")
		var key sampleKey
		key.tid, _ = strconv.Atoi(tid)
		key.time, _ = time.ParseDuration(strings.Trim(stamp, " :") + "s")

		var stack perfStack
		for _, line := range lines[1:] {
			fields := strings.Fields(line)
			offset, _ := strconv.ParseUint(fields[0], 16, 64)
			stack.offsets = append(stack.offsets, offset)
			stack.complete = slices.Contains([]string{"_start", "_dl_start_user", "clone3", "__clone3", "__clone"}, fields[1])
		}
		stacks[key] = stack
	}
	return stacks
}

// offsets holds, for each module, a link-time address less its file offset.
type offsets map[profile.ModuleID]uint64

func newOffsets(p *profile.Profile, events []*source.Event) offsets {
	o := offsets{}
	for _, m := range p.Mappings {
		for _, e := range events {
			if e.Kind == source.Mapped && e.Mapping.Start == m.Start {
				o[m.Module] = m.Start - m.Bias - e.Mapping.Offset
			}
		}
	}
	return o
}

func (o offsets) of(loc *profile.Location) uint64 { return loc.PC.Lookup() - o[loc.Module] }
