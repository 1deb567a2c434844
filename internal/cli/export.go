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
	"github.com/unspool/unspool/profile"
)

var exporters = map[string]struct {
	write  func(io.Writer, *profile.Profile, []profile.Tally) error
	binary bool
}{
	"folded": {export.Folded, false},
	"pprof":  {export.Pprof, true},
}

type exportOptions struct {
	selection
	format, output string
}

func exportCommand() *cobra.Command {
	var o exportOptions
	cmd := &cobra.Command{
		Use:   "export [FILE] --format folded|pprof",
		Short: "Write a profile in another tool's format",
		Args:  cobra.MaximumNArgs(1),
		RunE:  func(_ *cobra.Command, args []string) error { return o.run(args) },
	}
	cmd.Flags().StringVar(&o.format, "format", "", "folded or pprof")
	cmd.Flags().StringVarP(&o.output, "output", "o", "-", "the `file` to write, or - for stdout")
	o.addFlags(cmd.Flags())
	return cmd
}

func (o *exportOptions) run(args []string) error {
	exporter, known := exporters[o.format]
	switch {
	case !known:
		return fmt.Errorf("--format takes folded or pprof, not %q", o.format)
	case o.output == "-" && exporter.binary && term.IsTerminal(int(os.Stdout.Fd())):
		return fmt.Errorf("%s is a binary format; name a file with -o", o.format)
	case sameFile(o.output, profilePath(args)):
		return errors.New("-o names the profile itself; choose another file")
	}
	p, tallies, err := o.open(args)
	if err != nil {
		return err
	}
	if o.output == "-" {
		return exporter.write(os.Stdout, p, tallies)
	}
	out, err := outfile.Create(o.output)
	if err != nil {
		return err
	}
	if err = exporter.write(out, p, tallies); err == nil {
		err = out.Commit()
	}
	return cmp.Or(err, out.Close())
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}
