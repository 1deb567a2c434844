package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"

	"github.com/spf13/pflag"

	"github.com/unspool/unspool/profile"
)

// A selection is the flags with which every view of a profile picks samples.
type selection struct {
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

func profilePath(args []string) string {
	if len(args) == 0 {
		return defaultProfile
	}
	return args[0]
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
	path := profilePath(args)
	p, err = profile.Open(path)
	if len(args) == 0 && errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("there is no %s here; name a profile, or make one with: unspool record -- COMMAND", path)
	}
	if err != nil {
		return nil, nil, err
	}
	if p.Unfinished != nil {
		warn(fmt.Sprintf("%s: %v; using its first %d samples", path, p.Unfinished, len(p.Samples)))
	}
	if tallies = p.Tally(s.filter); len(tallies) == 0 && len(p.Samples) > 0 {
		warn(fmt.Sprintf("none of the %d samples passes the filters", len(p.Samples)))
	}
	if s.noInlines {
		p.FoldInlines()
	}
	return p, tallies, nil
}
