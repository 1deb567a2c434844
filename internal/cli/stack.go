package cli

import (
	"bufio"
	"errors"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/unspool/unspool/internal/report"
	"github.com/unspool/unspool/process"
)

func stackCommand() *cobra.Command {
	var o process.Options
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "stack (PID | CORE)",
		Short: "Show the stack of every thread of a process or a core dump",
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one process id or core dump; the program of a core goes after --exe")
			}
			stacks, err := readStacks(args[0], o)
			if err != nil {
				return err
			}
			for _, problem := range stacks.Problems {
				warn(problem)
			}
			out := bufio.NewWriterSize(os.Stdout, 64<<10)
			if asJSON {
				report.StacksJSON(out, stacks)
			} else {
				report.Stacks(out, stacks)
			}
			return out.Flush()
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Exe, "exe", "", "the `program` that a core is of")
	flags.StringVar(&o.Sysroot, "sysroot", "", "the `directory` that holds the libraries of a core's machine")
	flags.BoolVar(&o.Registers, "regs", false, "show each frame's registers, and where they were saved")
	flags.BoolVar(&asJSON, "json", false, "write JSON")
	addDebugDirFlag(flags, &o.DebugDirs)
	return cmd
}

// readStacks takes a number for a process id. A core with such a name is ./123.
func readStacks(target string, o process.Options) (*process.Stacks, error) {
	pid, err := strconv.Atoi(target)
	if err != nil {
		return process.ReadCore(target, o)
	}
	if o.Exe != "" || o.Sysroot != "" {
		return nil, errors.New("--exe and --sysroot are for cores; a running process has its own files")
	}
	return process.ReadPID(pid, o)
}
