// Package cli is the command line: one file a command. Results go to stdout,
// and everything else to stderr.
package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/unspool/unspool/internal/names"
)

const defaultProfile = "profile.unspool"

// An exitError sets the exit status. Its cause may be nil.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

// Main runs a command line and returns its exit status.
func Main(args []string) int {
	root := &cobra.Command{
		Use:           "unspool",
		Short:         "unspool finds the true call stacks of a Linux program, and what they cost",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(recordCommand(), reportCommand(), exportCommand(), stackCommand(), checkCommand(), symbolizeCommand())
	root.SetArgs(args)

	return conclude(root.Execute())
}

// conclude prints a command's error, and returns its exit status.
func conclude(err error) int {
	if err == nil {
		return 0
	}
	exit := exitError{1, err}
	if errors.As(err, &exit); exit.cause != nil {
		warn(exit.cause)
	}
	return exit.status
}

// warn prints a message, which may quote a target's names.
func warn(message any) {
	lines := strings.Split(strings.TrimSpace(fmt.Sprint(message)), "\n")
	for i, line := range lines {
		lines[i] = names.Printable(strings.ReplaceAll(line, "\t", "  "))
	}
	fmt.Fprintln(os.Stderr, "unspool: "+strings.Join(lines, "\n"))
}

// terminalWidth returns zero if f is not a terminal.
func terminalWidth(f *os.File) int {
	width, _, err := term.GetSize(int(f.Fd()))
	if err != nil {
		return 0
	}
	return width
}
