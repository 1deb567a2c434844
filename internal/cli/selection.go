package cli

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/pflag"

	"github.com/unspool/unspool/profile"
)

// A selection is the flags with which every view of a profile picks samples.
type selection struct {
	input         input
	filter        profile.Filter
	focus, ignore string
	noInlines     bool
}

func (s *selection) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&s.filter.Processes, "process", nil, "keep only the process with this `name or pid` (repeatable)")
	flags.StringArrayVar(&s.filter.Threads, "thread", nil, "keep only the thread with this `name or tid` (repeatable)")
	flags.DurationVar(&s.filter.From, "from", 0, "keep only samples from this `time` on, such as 1.5s")
	flags.DurationVar(&s.filter.To, "to", 0, "keep only samples before this `time`")
	flags.StringVar(&s.focus, "focus", "", "keep only stacks with a function that matches this `regexp`")
	flags.StringVar(&s.ignore, "ignore", "", "drop stacks with a function that matches this `regexp`")
	flags.BoolVar(&s.noInlines, "no-inlines", false, "fold inlined functions into the function that holds their code")
	s.input.addFlags(flags)
}

func (s *selection) filters() bool {
	return len(s.filter.Processes)+len(s.filter.Threads) > 0 || s.filter.From != 0 || s.filter.To != 0 || s.focus+s.ignore != "" || s.noInlines
}

func compile(flag, pattern string) (*regexp.Regexp, error) {
	if pattern == "" {
		return nil, nil
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", flag, err)
	}
	return compiled, nil
}

// open reads the profile that args name, and tallies the selected samples.
func (s *selection) open(args []string) (p *profile.Profile, tallies []profile.Tally, err error) {
	if s.filter.Focus, err = compile("focus", s.focus); err != nil {
		return nil, nil, err
	}
	if s.filter.Ignore, err = compile("ignore", s.ignore); err != nil {
		return nil, nil, err
	}
	if s.filter.To != 0 && s.filter.To <= s.filter.From {
		return nil, nil, errors.New("--to must be later than --from")
	}
	if err := s.input.open(args); err != nil {
		return nil, nil, err
	}
	defer s.input.file.Close()
	if p, tallies, err = s.input.tally(s.filter); err != nil {
		return nil, nil, err
	}
	if s.noInlines {
		p.FoldInlines()
	}
	return p, tallies, nil
}
