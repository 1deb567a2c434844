package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/unspool/unspool/internal/export"
	"github.com/unspool/unspool/internal/outfile"
	"github.com/unspool/unspool/internal/report"
	"github.com/unspool/unspool/profile"
)

const nativeFormat = "unspool"

var exporters = map[string]struct {
	write  func(io.Writer, *profile.Profile, []profile.Tally) error
	binary bool
}{
	nativeFormat: {nil, true},
	"folded":     {export.Folded, false},
	"pprof":      {export.Pprof, true},
}

type exportOptions struct {
	selection
	format, output string
}

func exportCommand() *cobra.Command {
	var o exportOptions
	cmd := &cobra.Command{
		Use:   "export [FILE] --format folded|pprof|unspool",
		Short: "Write a profile in another tool's format",
		Args:  cobra.MaximumNArgs(1),
		RunE:  func(_ *cobra.Command, args []string) error { return o.run(args) },
	}
	cmd.Flags().StringVar(&o.format, "format", "", "folded, pprof, or unspool to convert a perf.data file")
	cmd.Flags().StringVarP(&o.output, "output", "o", "-", "the `file` to write, or - for stdout")
	o.addFlags(cmd.Flags())
	return cmd
}

func (o *exportOptions) run(args []string) error {
	exporter, known := exporters[o.format]
	switch {
	case !known:
		return fmt.Errorf("--format takes folded, pprof or unspool, not %q", o.format)
	case o.output == "-" && exporter.binary && term.IsTerminal(int(os.Stdout.Fd())):
		return fmt.Errorf("%s is a binary format; name a file with -o", o.format)
	case sameFile(o.output, profilePath(args)):
		return errors.New("-o names the profile itself; choose another file")
	}
	if o.format == nativeFormat {
		return o.convert(args)
	}
	p, tallies, err := o.open(args)
	if err != nil {
		return err
	}
	// These would otherwise be seen only in a report.
	if o.input.isPerf {
		advise(p, tallies)
	}
	return o.write(func(w io.Writer) error { return exporter.write(w, p, tallies) })
}

func (o *exportOptions) convert(args []string) error {
	if err := o.input.open(args); err != nil {
		return err
	}
	defer o.input.file.Close()
	switch {
	case !o.input.isPerf:
		return fmt.Errorf("--format %s converts a perf.data file, and %s is not one", nativeFormat, o.input.path)
	case o.filters():
		return fmt.Errorf("--format %s keeps every sample; filter the result as you read it", nativeFormat)
	}
	return o.write(func(w io.Writer) error {
		p, tallies, err := o.input.convert(func(h profile.Header) (*profile.Writer, error) { return profile.NewWriter(w, h) })
		if err == nil {
			advise(p, tallies)
		}
		return err
	})
}

func (o *exportOptions) write(contents func(io.Writer) error) error {
	if o.output == "-" {
		return contents(os.Stdout)
	}
	out, err := outfile.Create(o.output)
	if err != nil {
		return err
	}
	if err = contents(out); err == nil {
		err = out.Commit()
	}
	return cmp.Or(err, out.Close())
}

func advise(p *profile.Profile, tallies []profile.Tally) {
	for _, line := range report.Advice(p, tallies) {
		warn(line)
	}
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}
