package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

type recordOptions struct {
	rate      int
	event     string
	output    string
	sampler   string
	debugDirs []string
}

func recordCommand() *cobra.Command {
	var o recordOptions
	cmd := &cobra.Command{
		Use:   "record [flags] -- COMMAND [ARG...]",
		Short: "Run a command and record where it, its threads and its children spend time",
		RunE: func(_ *cobra.Command, command []string) error {
			switch {
			case len(command) == 0:
				return errors.New("name the command to record, as in: unspool record -- gzip -k big.txt")
			case o.rate < 1:
				return errors.New("-F must be at least 1")
			case o.sampler != "auto" && o.sampler != "perf":
				return fmt.Errorf("--sampler takes auto or perf, not %q", o.sampler)
			case o.output == "-" || o.output == "":
				return errors.New("-o needs a file name, as stdout belongs to the command")
			}
			return o.run(command)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // later flags are the command's own
	flags.IntVarP(&o.rate, "frequency", "F", 999, "samples a second, for each busy thread")
	flags.StringVarP(&o.event, "event", "e", "", "the `event` to sample, such as page-faults (default cycles, or else cpu-clock)")
	flags.StringVarP(&o.output, "output", "o", defaultProfile, "the `file` to write")
	flags.StringVar(&o.sampler, "sampler", "auto", "how to take samples: auto or perf")
	addDebugDirFlag(flags, &o.debugDirs)
	return cmd
}
