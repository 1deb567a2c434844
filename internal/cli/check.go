package cli

import (
	"errors"

	"github.com/spf13/cobra"
)

type checkOptions struct {
	sysroot, from string
	maxSteps      int
	allModules    bool
	framePointers bool
	json          bool
}

func checkCommand() *cobra.Command {
	var o checkOptions
	cmd := &cobra.Command{
		Use:   "check [flags] -- COMMAND [ARG...]",
		Short: "Single-step a program, and find where its unwind tables or frame pointers are wrong",
		RunE: func(_ *cobra.Command, command []string) error {
			if len(command) == 0 {
				return errors.New("name the program to check, as in: unspool check --from main -- ./program")
			}
			return o.run(command)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.from, "from", "", "check only the calls of this `function`, and all that they call")
	flags.IntVar(&o.maxSteps, "max-steps", 1_000_000, "end the program after this `many` instructions; 0 sets no bound")
	flags.StringVar(&o.sysroot, "sysroot", "", "the `directory` that holds a foreign program's libraries")
	flags.BoolVar(&o.allModules, "all-modules", false, "report faults in libraries too")
	flags.BoolVar(&o.framePointers, "frame-pointers", false, "require a frame pointer in every function that makes a call")
	flags.BoolVar(&o.json, "json", false, "write JSON; the program's own output then goes to stderr")
	return cmd
}
