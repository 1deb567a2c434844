package export

import (
	"io"
	"math"
	"strings"

	pprof "github.com/google/pprof/profile"
	"github.com/klauspost/compress/gzip"

	"github.com/unspool/unspool/internal/report"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// Pprof writes a gzipped profile.proto, with each sample's process and thread
// as labels.
func Pprof(w io.Writer, p *profile.Profile, tallies []profile.Tally) error {
	weight := &pprof.ValueType{Type: p.Event, Unit: "count"}
	if p.Unit == profile.Nanoseconds {
		weight = &pprof.ValueType{Type: "cpu", Unit: "nanoseconds"}
	}
	if p.Event == profile.WallClock {
		weight.Type = "wall"
	}
	c := pprofConverter{
		from: p,
		to: &pprof.Profile{
			SampleType: []*pprof.ValueType{{Type: "samples", Unit: "count"}, weight}, PeriodType: weight,
			TimeNanos: p.Start.UnixNano(), DurationNanos: int64(p.Duration), Comments: p.Notes,
		},
		mappings:  make([]*pprof.Mapping, len(p.Modules)),
		functions: map[profile.Frame]*pprof.Function{},
		locations: make([]*pprof.Location, len(p.Locations)),
		stops:     map[unwind.Stop]*pprof.Location{},
	}
	var total profile.Cost
	for _, tally := range tallies {
		c.addSample(tally)
		total.Add(tally.Cost)
	}
	c.to.Period = int64(total.Weight / max(1, total.Samples))

	packed := gzip.NewWriter(w)
	if err := c.to.WriteUncompressed(packed); err != nil {
		return err
	}
	return packed.Close()
}

type pprofConverter struct {
	from     *profile.Profile
	to       *pprof.Profile
	mappings []*pprof.Mapping
	// pprof has a file for each function and none for a line, so a function
	// with lines in several files is several functions.
	functions map[profile.Frame]*pprof.Function
	locations []*pprof.Location
	stops     map[unwind.Stop]*pprof.Location
}

// text makes a name valid as a protobuf string.
func text(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

func (c *pprofConverter) addSample(tally profile.Tally) {
	thread := c.from.Threads[tally.Thread]
	process := c.from.Processes[thread.Process]
	sample := &pprof.Sample{
		Value:    []int64{int64(tally.Samples), int64(tally.Weight)},
		Label:    map[string][]string{"process": {text(process.Name)}, "thread": {text(thread.Name)}},
		NumLabel: map[string][]int64{"pid": {int64(process.PID)}, "tid": {int64(thread.TID)}},
	}
	for s := tally.Stack; s != 0; s = c.from.Stacks[s].Parent {
		sample.Location = append(sample.Location, c.location(c.from.Stacks[s].Location))
	}
	if tally.Stop != unwind.Root {
		if c.stops[tally.Stop] == nil {
			reason := c.addFunction(pprof.Function{Name: report.Incomplete(tally.Stop)})
			c.stops[tally.Stop] = c.addLocation(pprof.Location{Line: []pprof.Line{{Function: reason}}})
		}
		sample.Location = append(sample.Location, c.stops[tally.Stop])
	}
	c.to.Sample = append(c.to.Sample, sample)
}

func (c *pprofConverter) addFunction(f pprof.Function) *pprof.Function {
	f.ID = uint64(len(c.to.Function) + 1)
	c.to.Function = append(c.to.Function, &f)
	return &f
}

func (c *pprofConverter) addLocation(loc pprof.Location) *pprof.Location {
	loc.ID = uint64(len(c.to.Location) + 1)
	c.to.Location = append(c.to.Location, &loc)
	return &loc
}

func (c *pprofConverter) location(id profile.LocationID) *pprof.Location {
	if c.locations[id] == nil {
		from := &c.from.Locations[id]
		loc := pprof.Location{Mapping: c.mapping(from.Module), Address: from.PC.Lookup()}
		for _, frame := range from.Frames {
			loc.Line = append(loc.Line, pprof.Line{Function: c.function(frame), Line: int64(frame.Line)})
		}
		c.locations[id] = c.addLocation(loc)
	}
	return c.locations[id]
}

func (c *pprofConverter) function(frame profile.Frame) *pprof.Function {
	frame.Line = 0
	if c.functions[frame] == nil {
		f := &c.from.Functions[frame.Function]
		c.functions[frame] = c.addFunction(pprof.Function{Name: text(f.Name()), SystemName: text(f.Symbol), Filename: text(frame.File), StartLine: int64(f.Line)})
	}
	return c.functions[frame]
}

// mapping spans all addresses, which tells pprof that they are link-time ones.
func (c *pprofConverter) mapping(id profile.ModuleID) *pprof.Mapping {
	if c.mappings[id] == nil {
		m := &c.from.Modules[id]
		c.mappings[id] = &pprof.Mapping{
			ID: uint64(len(c.to.Mapping) + 1), Limit: math.MaxUint64, File: text(m.Path), BuildID: m.BuildID,
			HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
		}
		c.to.Mapping = append(c.to.Mapping, c.mappings[id])
	}
	return c.mappings[id]
}
