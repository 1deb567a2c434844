//go:build linux && amd64

// Package e2e tests the unspool command on real programs.
package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/profile"
)

type setup struct{ cleanups []func() }

func (*setup) Helper()                           {}
func (*setup) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (s *setup) Cleanup(f func())                { s.cleanups = append(s.cleanups, f) }

func TestMain(m *testing.M) {
	var s setup
	binary := testprog.NewDir(&s).BuildUnspool()
	if err := errors.Join(os.Setenv("PATH", filepath.Dir(binary)+":"+os.Getenv("PATH")), os.Setenv("NODE", testprog.Node("24"))); err != nil {
		panic(err)
	}
	m.Run()
	for _, cleanup := range s.cleanups {
		cleanup()
	}
}

// A scene is a directory in which a test builds programs and runs unspool.
type scene struct {
	*testprog.Dir
	t *testing.T
}

func newScene(t *testing.T, build string) scene {
	t.Helper()
	t.Parallel()
	s := scene{testprog.NewDir(t), t}
	s.Run(build)
	return s
}

// lacks skips a test that this machine cannot run, except in CI, where it fails.
func lacks(t *testing.T, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		lacks(t, "this test needs root")
	}
}

// asUser returns a command that runs without privileges.
func (s scene) asUser(script string) *exec.Cmd {
	cmd := s.Command(script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // away from any terminal
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

type result struct {
	stdout, stderr string
	status         int
}

func (s scene) finish(cmd *exec.Cmd) result {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		s.t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// try runs a script as an ordinary user.
func (s scene) try(script string) result {
	s.t.Helper()
	return s.finish(s.asUser(script))
}

// must is try for a script that has to succeed.
func (s scene) must(script string) result {
	s.t.Helper()
	r := s.try(script)
	if r.status != 0 {
		s.t.Fatalf("%s: status %d\n%s", script, r.status, r.stderr)
	}
	return r
}

// record records a command as an ordinary user, and returns its stacks.
func (s scene) record(command string) stacks {
	s.t.Helper()
	s.must("unspool record -- " + command)
	return s.folded("")
}

func (s scene) profile() *profile.Profile {
	s.t.Helper()
	p, err := profile.Open(s.File("profile.unspool"))
	if err != nil {
		s.t.Fatal(err)
	}
	return p
}

// stacks are folded lines, without the kernel's frames unless they were asked for.
type stacks struct {
	t *testing.T
	testprog.Stacks
}

func (s scene) parseFolded(text string) stacks {
	s.t.Helper()
	all, err := testprog.ParseFolded(text)
	if err != nil {
		s.t.Fatal(err)
	}
	return stacks{s.t, all}
}

func (s scene) foldedWithKernel(flags string) stacks {
	s.t.Helper()
	return s.parseFolded(s.Run("unspool export --format folded " + flags))
}

func (s stacks) withoutKernel() stacks { return stacks{s.t, s.WithoutKernel()} }

func (s scene) folded(flags string) stacks {
	s.t.Helper()
	return s.foldedWithKernel(flags).withoutKernel()
}

// enough samples are few, since a busy machine takes fewer.
const enough = 10

// expect checks that there are samples which match selected, and that every one
// of them matches want.
func (s stacks) expect(selected, want string) {
	s.t.Helper()
	if s.Count(selected) < enough {
		s.t.Fatalf("too few samples match %s:\n%v", selected, s)
	}
	isSelected, isWanted := testprog.Pattern(selected), testprog.Pattern(want)
	for stack, count := range s.Stacks {
		if isSelected.MatchString(stack) && !isWanted.MatchString(stack) {
			s.t.Errorf("%d samples have the stack\n%s\nand not\n%s", count, stack, want)
		}
	}
}

// expectChain checks the whole stack of every sample in a chain's last function.
func (s stacks) expectChain(chain string) {
	s.t.Helper()
	s.expect("...;"+chain[strings.LastIndexByte(chain, ';')+1:], chain)
}

type reportJSON struct {
	Event, Sampler                   string
	Finished, Kernel                 bool
	Samples, Complete, Guessed, Lost int
	Weight                           int
	Seconds                          float64
	Incomplete                       map[string]int
	Notes                            []string
	Functions, Tree                  []functionJSON
}

type functionJSON struct {
	Function, Module, File string
	Self, Total            int
	Inlined                bool
	Children               []functionJSON
}

// decode runs a script that prints JSON.
func (s scene) decode(script string, into any) {
	s.t.Helper()
	if err := json.Unmarshal([]byte(s.Run(script)), into); err != nil {
		s.t.Fatal(err)
	}
}

func (s scene) report(flags string) reportJSON {
	s.t.Helper()
	var r reportJSON
	s.decode("unspool report --json "+flags, &r)
	return r
}

func (r reportJSON) named(name string) (found []functionJSON) {
	for _, f := range r.Functions {
		if f.Function == name {
			found = append(found, f)
		}
	}
	return found
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// The stacks of chain.c, with and without its debug information.
const (
	inlinedChain  = "START;main;outer;middle_[i];inner;leaf_[i]"
	physicalChain = "START;main;outer;inner"
)
