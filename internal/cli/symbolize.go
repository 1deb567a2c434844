package cli

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/symbolize"
)

func addDebugDirFlag(flags *pflag.FlagSet, dirs *[]string) {
	flags.StringArrayVar(dirs, "debug-dir", nil, "also look for debug files in this `directory` (repeatable)")
}

func symbolizeCommand() *cobra.Command {
	var binary string
	var loader image.Loader
	var format symbolize.Format
	cmd := &cobra.Command{
		Use:   "symbolize -e BINARY [ADDR...]",
		Short: "Name addresses of a binary, with inlined functions and source lines",
		Long: "Name addresses of a binary, with inlined functions and source lines.\n\n" +
			"Addresses are link-time ones, in hex. With none given, one a line is read from stdin.",
		RunE: func(_ *cobra.Command, args []string) error {
			if binary == "" {
				return errors.New("name the binary with -e")
			}
			im, err := loader.Open(binary)
			if err != nil {
				return err
			}
			defer im.Close()
			s := symbolize.New(im, format, os.Stdout)
			if len(args) > 0 {
				err = s.Stream(strings.NewReader(strings.Join(args, "\n")), "argument")
			} else {
				err = s.Stream(os.Stdin, "line")
			}
			for _, problem := range im.Problems() {
				warn(problem)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&binary, "exe", "e", "", "the program or shared `library`")
	flags.BoolVar(&format.JSON, "json", false, "write one JSON object for each address")
	flags.BoolVar(&format.Mangled, "no-demangle", false, "print the linker's names")
	addDebugDirFlag(flags, &loader.DebugDirs)
	return cmd
}
