package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/pflag"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/record"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/perffile"
	"github.com/unspool/unspool/profile"
)

// An input is a profile or a perf.data file, and the flags for reading the latter.
type input struct {
	event, sysroot string
	debugDirs      []string

	path   string
	file   *os.File
	buffer *bufio.Reader
	isPerf bool
}

func (in *input) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&in.event, "event", "", "the `event` to read, of a perf.data file that has several")
	flags.StringVar(&in.sysroot, "sysroot", "", "the `directory` that holds the binaries of a perf.data file's machine")
	addDebugDirFlag(flags, &in.debugDirs)
}

func profilePath(args []string) string {
	if len(args) == 0 {
		return defaultProfile
	}
	return args[0]
}

// open opens the file that args name. The caller closes in.file.
func (in *input) open(args []string) (err error) {
	if in.path, in.file = profilePath(args), os.Stdin; in.path != "-" {
		in.file, err = os.Open(in.path)
	}
	if len(args) == 0 && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no %s here; name a profile or a perf.data file, or make one with: unspool record -- COMMAND", in.path)
	} else if err != nil {
		return err
	}
	in.buffer = bufio.NewReader(in.file)
	start, _ := in.buffer.Peek(perffile.MagicSize)
	in.isPerf = perffile.Recognise(start)
	return nil
}

// tally returns the tables of the input, and the totals of the samples that pass a filter.
func (in *input) tally(filter profile.Filter) (*profile.Profile, []profile.Tally, error) {
	if in.isPerf {
		return in.convert(func(h profile.Header) (*profile.Writer, error) { return profile.NewTallier(h, filter), nil })
	}
	p, err := profile.Read(in.buffer)
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("%s: %w", in.path, err)
	case in.event != "" && in.event != p.Event:
		return nil, nil, fmt.Errorf("%s has no event %q, but only %s", in.path, in.event, p.Event)
	}
	in.warnIfUnfinished(p.Unfinished, uint64(len(p.Samples)))
	tallies := p.Tally(filter)
	warnIfAllFiltered(tallies, uint64(len(p.Samples)))
	return p, tallies, nil
}

// convert sends a perf.data file through the pipeline of a recording.
func (in *input) convert(create func(profile.Header) (*profile.Writer, error)) (*profile.Profile, []profile.Tally, error) {
	var pipeline *record.Pipeline
	begin := func(h profile.Header, a *arch.Arch, host source.Host) (source.Sink, error) {
		writer, err := create(h)
		if err != nil {
			return nil, err
		}
		// Any architecture can name frames that need no walk.
		pipeline = record.New(writer, record.Options{Arch: cmp.Or(a, arch.AMD64), Host: host, Failed: func() {}, Patient: true})
		return pipeline, nil
	}
	reader, err := perffile.NewReader(perffile.Options{Event: in.event, Sysroot: in.sysroot, Loader: &image.Loader{DebugDirs: in.debugDirs}, Begin: begin})
	if err != nil {
		return nil, nil, err
	}
	defer reader.Close()
	if err = reader.Read(in.file, in.buffer); err != nil {
		err = fmt.Errorf("%s: %w", in.path, err)
	}
	if pipeline == nil {
		return nil, nil, err
	}
	p, tallies, writeErr := pipeline.Finish(0)
	if err = cmp.Or(err, writeErr); err != nil {
		return nil, nil, err
	}
	p.Unfinished = reader.Unfinished
	in.warnIfUnfinished(p.Unfinished, pipeline.Counters.Samples.Load())
	warnIfAllFiltered(tallies, pipeline.Counters.Samples.Load())
	return p, tallies, nil
}

func (in *input) warnIfUnfinished(cause error, samples uint64) {
	if cause != nil {
		warn(fmt.Sprintf("%s: %v; using its first %d samples", in.path, cause, samples))
	}
}

func warnIfAllFiltered(tallies []profile.Tally, samples uint64) {
	if len(tallies) == 0 && samples > 0 {
		warn(fmt.Sprintf("none of the %d samples passes the filters", samples))
	}
}
