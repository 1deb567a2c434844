//go:build linux

package live

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Scope says which processes to sample, besides those that they start. The
// zero Scope has none, and is for a command that is yet to be started.
type Scope struct {
	PIDs []int
	// Cgroup is the directory of one, as FindCgroup returns it.
	Cgroup string
	All    bool
}

// IsCommand reports whether s is the zero Scope.
func (s *Scope) IsCommand() bool { return len(s.PIDs) == 0 && s.Cgroup == "" && !s.All }

// Members returns the processes that s has now.
func (s *Scope) Members() (pids []int) {
	switch {
	case s.All:
		pids, _ = Numbered("/proc")
	case s.Cgroup != "":
		_ = filepath.WalkDir(s.Cgroup, func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.Name() == "cgroup.procs" {
				text, _ := os.ReadFile(path)
				for field := range strings.FieldsSeq(string(text)) {
					// Those of an outer pid namespace show as zero.
					if pid, _ := strconv.Atoi(field); pid != 0 {
						pids = append(pids, pid)
					}
				}
			}
			return nil
		})
	default:
		pids = slices.Clone(s.PIDs)
	}
	return pids
}

// FindCgroup takes the directory of a cgroup, or its path as /proc/PID/cgroup has it.
func FindCgroup(path string) (string, error) {
	for _, root := range []string{"", "/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var system unix.Statfs_t
		dir, err := filepath.EvalSymlinks(filepath.Join(root, path))
		if err == nil && unix.Statfs(filepath.Join(dir, "cgroup.procs"), &system) == nil &&
			(system.Type == unix.CGROUP2_SUPER_MAGIC || system.Type == unix.CGROUP_SUPER_MAGIC) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("%s is not a cgroup; give its directory under /sys/fs/cgroup, or its path in /proc/PID/cgroup", path)
}
