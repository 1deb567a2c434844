//go:build linux && amd64

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/unspool/unspool/internal/testprog"
)

const (
	buildTour = "gcc -O2 -g -pthread tour.c -o tour;"
	tourChain = "START;main;outer;middle_[i];inner"
)

func TestARunningProcess(t *testing.T) {
	for _, u := range users {
		t.Run(u.name, func(t *testing.T) {
			s := newScene(t, buildDeny+buildTour+"cp tour bystander")
			_, pid, _ := s.start("./tour 50 stay")
			s.start("./bystander 50 stay")
			s.Run("rm tour") // as an upgrade does
			r := s.as(u, fmt.Sprint("unspool record --duration 700ms --pid ", pid))
			expectText(t, r.stderr, u.sampler+" sampler")
			stacks := s.folded("")
			stacks.expectChain(tourChain)
			if stacks.expect("*;...", "tour;..."); syscall.Kill(pid, 0) != nil || s.report("").Seconds < 0.7 {
				t.Errorf("the target is gone, or the recording took %v s", s.report("").Seconds)
			}
		})
	}
}

func TestARunningProcessIsFollowedUntilItEnds(t *testing.T) {
	for _, u := range users {
		t.Run(u.name, func(t *testing.T) {
			s := newScene(t, buildDeny+buildTour+"mkfifo -m 666 go")
			_, pid, _ := s.start(`sh -c 'echo $$; read _ <go; ./tour 150; :'`)
			s.as(u, fmt.Sprint("unspool record --pid ", pid, " & until [ -e profile.unspool ]; do sleep 0.05; done; sleep 0.3; echo >go; wait $!"))
			s.folded("").expectChain("tour;clone3;start_thread;in_thread;threaded")
		})
	}
}

// Threads that start while unspool attaches must be sampled once, and only once.
func TestAttachingWhileThreadsStart(t *testing.T) {
	s := newScene(t, "gcc -O2 -pthread crowd.c -o crowd")
	r := s.must(`TIMEFORMAT=%U; { time sh -c './crowd 600 3 700 & echo $! >pid; wait'; } 2>&1 &
		until [ -s pid ]; do :; done; unspool record --sampler perf --pid $(cat pid); wait`)
	var used float64
	if _, err := fmt.Sscan(r.stdout, &used); err != nil {
		t.Fatal(err)
	}
	if report := s.report(""); float64(report.Weight)/1e9 > used*1.15 || report.Samples < enough {
		t.Errorf("%d samples weigh %.2f s, and the shell measured %.2f s", report.Samples, float64(report.Weight)/1e9, used)
	}
}

func TestACommandOutlivesItsDuration(t *testing.T) {
	s := newScene(t, buildTour)
	r := s.try("unspool record --duration 300ms -- sh -c './tour 200; exit 3'")
	if seconds := s.report("").Seconds; r.status != 3 || seconds < 0.3 || s.folded("").Count("...;threaded") > 0 {
		t.Errorf("the status is %d, after a recording of %v s", r.status, seconds)
	}
}

// newCgroup makes one that an ordinary user may move their processes into.
func (s scene) newCgroup() string {
	s.t.Helper()
	needRoot(s.t)
	root := "/sys/fs/cgroup/unified"
	if _, err := os.Stat(root); err != nil {
		root = filepath.Dir(root)
	}
	dir, err := os.MkdirTemp(root, "unspool-test-")
	if err != nil {
		lacks(s.t, err.Error())
	}
	s.t.Cleanup(func() {
		for i := 0; i < 100 && (os.Remove(dir+"/below") != nil || os.Remove(dir) != nil); i++ {
			time.Sleep(20 * time.Millisecond)
		}
	})
	s.Run("chmod 755 " + dir + "; mkdir " + dir + "/below")
	return dir
}

func TestACgroup(t *testing.T) {
	for _, u := range users {
		t.Run(u.name, func(t *testing.T) {
			s := newScene(t, buildDeny+buildTour+"cp tour newcomer; cp tour bystander")
			dir := s.newCgroup()
			_, member, _ := s.start("./tour 50 stay")
			_, newcomer, _ := s.start("./newcomer 50 stay")
			s.start("./bystander 50 stay")
			s.Run(fmt.Sprintf("echo %d >%s/below/cgroup.procs", member, dir))
			mover := s.Command(fmt.Sprintf("until [ -e profile.unspool ]; do sleep 0.05; done; echo %d >%s/cgroup.procs", newcomer, dir))
			if err := mover.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() { _, _ = mover.Process.Kill(), mover.Wait() }()

			s.as(u, "unspool record --duration 2s --cgroup "+dir)
			s.folded("--process tour").expectChain(tourChain)
			s.folded("--process newcomer").expectChain(tourChain)
			if stacks := s.folded(""); stacks.Count("bystander;...") > 0 {
				t.Errorf("a process outside was sampled:\n%v", stacks)
			}
		})
	}
}

func TestAContainersFilesAreItsOwn(t *testing.T) {
	for _, flags := range []string{"--sampler bpf", "--sampler perf", "--sampler ptrace"} {
		t.Run(flags, func(t *testing.T) {
			needRoot(t)
			// Outside, the same path holds another program.
			s := newScene(t, buildTour+"mkdir app inside; mv tour inside; sed s/inner/impostor/ tour.c >other.c; gcc -O2 -g -pthread other.c -o app/tour")
			const container = `unshare --mount --pid --fork --kill-child --mount-proc sh -c 'mount --bind inside app; exec app/tour %s'`
			s.Run("unspool record " + flags + " -- " + fmt.Sprintf(container, "100"))
			s.folded("").expectChain(tourChain)

			s.Run(fmt.Sprintf(container, "50 stay") + ` >started & trap "kill -9 $!" EXIT; until [ -s started ]; do sleep 0.05; done
				unspool record ` + flags + ` --duration 500ms --pid $(cat /proc/$!/task/$!/children)`)
			s.folded("").expectChain(tourChain)
		})
	}
}

func TestUnspoolInsideAContainer(t *testing.T) {
	needRoot(t)
	w := testprog.GoAndC
	s := newScene(t, w.Build+"; unshare --mount --pid --fork --mount-proc unspool record --sampler bpf -- ./calls 150")
	s.expectKnownChains(&w)
	s.Run("unshare --mount --pid --fork --mount-proc unspool record --sampler bpf -- unshare --pid --fork ./calls 150")
	s.folded("--process calls").expect("...;c_inner;c_spin", "calls;"+testprog.InInnerC+";c_spin")
}
