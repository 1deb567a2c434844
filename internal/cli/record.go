package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

type recordOptions struct {
	rate                   int
	event, output, sampler string
	pids                   []int
	cgroup, sysroot        string
	all, wall, dartInlines bool
	duration               time.Duration
	debugDirs              []string
}

func recordCommand() *cobra.Command {
	var o recordOptions
	cmd := &cobra.Command{
		Use:   "record [flags] (-- COMMAND [ARG...] | --pid PID | --cgroup PATH | --all)",
		Short: "Record where a command or running processes spend their time",
		RunE: func(cmd *cobra.Command, command []string) error {
			targets := slices.DeleteFunc([]bool{len(command) > 0, len(o.pids) > 0, o.cgroup != "", o.all}, func(given bool) bool { return !given })
			switch {
			case len(targets) == 0:
				return errors.New("name the command to record, as in: unspool record -- gzip -k big.txt; or use --pid, --cgroup or --all")
			case len(targets) > 1:
				return errors.New("give only one of a command, --pid, --cgroup and --all")
			case o.dartInlines && len(command) == 0:
				return errors.New("--dart-inlines is for a command that unspool starts")
			case o.rate < 1 && cmd.Flags().Changed("frequency"):
				return errors.New("-F must be at least 1")
			case o.duration <= 0 && cmd.Flags().Changed("duration"):
				return errors.New("--duration must be above zero, such as 30s")
			case !slices.Contains([]string{"auto", "bpf", "perf", "ptrace"}, o.sampler):
				return fmt.Errorf("--sampler takes auto, bpf, perf or ptrace, not %q", o.sampler)
			case o.output == "-" || o.output == "":
				return errors.New("-o needs a file name, as stdout belongs to the command")
			}
			return o.run(command)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // later flags are the command's own
	flags.IntVarP(&o.rate, "frequency", "F", 0, "samples a second, for each busy thread (default 999, or 249 for one that must be stopped)")
	flags.StringVarP(&o.event, "event", "e", "", "the `event` to sample, such as page-faults (default cycles, or else cpu-clock)")
	flags.StringVarP(&o.output, "output", "o", defaultProfile, "the `file` to write")
	flags.StringVar(&o.sampler, "sampler", "auto", "how to take samples: auto, bpf, perf or ptrace")
	flags.IntSliceVarP(&o.pids, "pid", "p", nil, "record the running process with this `id`, and those that it starts (repeatable)")
	flags.StringVar(&o.cgroup, "cgroup", "", "record the processes of the cgroup at this `path`")
	flags.BoolVarP(&o.all, "all", "a", false, "record the whole machine")
	flags.DurationVarP(&o.duration, "duration", "d", 0, "end the recording after this `time`, such as 30s")
	flags.BoolVar(&o.wall, "wall", false, "count elapsed time, and so show where threads wait too")
	flags.StringVar(&o.sysroot, "sysroot", "", "the `directory` with the libraries of a program for another architecture")
	flags.BoolVar(&o.dartInlines, "dart-inlines", false, "show what Dart's JIT has inlined; this starts its VM service, on loopback")
	addDebugDirFlag(flags, &o.debugDirs)
	return cmd
}
