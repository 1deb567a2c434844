package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"os"

	"github.com/unspool/unspool/internal/check"
	"github.com/unspool/unspool/internal/report"
	"github.com/unspool/unspool/internal/stopped"
)

func (o *checkOptions) run(command []string) error {
	cmd, err := newCommand(command)
	if err != nil {
		return err
	}
	if o.json {
		cmd.Stdout = os.Stderr
	}
	session, err := check.Start(cmd, o.sysroot)
	if err != nil {
		return err
	}
	defer session.Close()

	judge := check.NewJudge(session.Arch, session.Code)
	scope := check.Scope{FramePointers: o.framePointers}
	// Generated code is the program's own, and so is the function that was asked for.
	var home *stopped.Module
	if !o.allModules {
		scope.Modules = func(m *stopped.Module) bool { return m == session.Program || m == home || m.Open == nil }
	}
	visit := func(s *check.Step) bool {
		if judge.Steps == 0 && o.from != "" {
			home = session.Code.Locate(s.Position(session.Arch)).Module
		}
		judge.Visit(s)
		return judge.Steps != o.maxSteps
	}
	if o.from == "" {
		err = session.Run(visit)
	} else if err = session.RunFunction(o.from, visit); judge.Steps == 0 {
		return cmp.Or(err, fmt.Errorf("the program's first thread never called %s", o.from))
	}
	if err != nil {
		warn(err)
	}
	if judge.Steps == o.maxSteps {
		warn(fmt.Sprintf("the program was ended after %d instructions; see --max-steps and --from", o.maxSteps))
	}
	result := report.Check{Steps: judge.Steps, Score: judge.Score(), Faults: judge.Faults(scope)}
	session.Code.Runtimes.Close()
	for _, problem := range session.Code.Problems() {
		warn(problem)
	}

	out := bufio.NewWriter(os.Stdout)
	if o.json {
		result.JSON(out)
	} else {
		result.Text(out)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if len(result.Faults) > 0 || err != nil {
		return exitError{status: 1}
	}
	return nil
}
