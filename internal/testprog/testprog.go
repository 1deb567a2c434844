// Package testprog builds the programs in testdata, for tests and benchmarks.
// Each program's header states the call chain that a test can expect.
package testprog

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// T is the part of testing.TB that this package needs.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Root returns the top directory of the repository.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// A Dir is a scratch directory with a copy of the sources, which any user can
// write to.
type Dir struct {
	Path string
	t    T
}

// NewDir returns a Dir that is removed when t ends.
func NewDir(t T) *Dir {
	t.Helper()
	path, err := os.MkdirTemp("", "unspool-test-")
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(path) })
	if err := os.CopyFS(path, os.DirFS(filepath.Join(Root(), "internal", "testprog", "testdata"))); err != nil {
		t.Fatalf("%v", err)
	}
	if err := os.Chmod(path, 0o777); err != nil {
		t.Fatalf("%v", err)
	}
	return &Dir{path, t}
}

// File returns the path of a file in d.
func (d *Dir) File(name string) string { return filepath.Join(d.Path, name) }

// Command returns a shell command that runs in d, with a cache of its own and
// no debuginfod server.
func (d *Dir) Command(script string) *exec.Cmd {
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir = d.Path
	cmd.Env = append(os.Environ(), "UNSPOOL_CACHE_DIR="+d.File("cache"), "DEBUGINFOD_URLS=", "LC_ALL=C", "PERF_BUILDID_DIR="+d.File("perf-cache"))
	return cmd
}

// Run runs a shell script in d and returns its output. Any failure, a missing
// tool included, is fatal.
func (d *Dir) Run(script string) string {
	d.t.Helper()
	cmd := d.Command(script)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		d.t.Fatalf("%s: %v\n%s(scripts/test installs the tools that tests need)", strings.TrimSpace(script), err, &stderr)
	}
	return string(out)
}

// Read returns the contents of a file in d.
func (d *Dir) Read(name string) []byte {
	d.t.Helper()
	data, err := os.ReadFile(d.File(name))
	if err != nil {
		d.t.Fatalf("%v", err)
	}
	return data
}

// Write creates or replaces a file in d that any user can run.
func (d *Dir) Write(name string, data []byte) {
	d.t.Helper()
	if err := os.WriteFile(d.File(name), data, 0o755); err != nil {
		d.t.Fatalf("%v", err)
	}
}

// BuildUnspool builds the command into d, and returns its path.
func (d *Dir) BuildUnspool() string {
	d.t.Helper()
	d.Run("cd '" + Root() + "' && CGO_ENABLED=0 go build -o '" + d.File("unspool") + "' ./cmd/unspool")
	return d.File("unspool")
}

// Full reports whether the slow variants of tests were asked for.
func Full() bool { return os.Getenv("UNSPOOL_TEST_FULL") != "" }
