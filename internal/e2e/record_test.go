//go:build linux && amd64

package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/unspool/unspool/internal/testprog"
)

func TestEveryThreadAndChildIsRecorded(t *testing.T) {
	s := newScene(t, "gcc -O2 -pthread family.c -o family; gcc -O2 -g chain.c -o chain")
	summary := s.must("unspool record -- ./family ./chain").stderr
	expectText(t, summary, " 0 lost", "of stacks complete", "work_of_thread", "leaf [inlined]", "Saved profile.unspool")

	stacks := s.folded("")
	stacks.expectChain("family;_dl_start_user;...;early")
	stacks.expectChain("family;*clone*;start_thread;in_thread;work_of_thread")
	stacks.expectChain("START;main;work_of_child")
	stacks.expect("...;leaf_[i]", "chain;...")
	if cut := stacks.Count("*;[incomplete*;..."); cut > 2 {
		t.Errorf("%d stacks are incomplete:\n%v", cut, stacks)
	}
	s.folded("--thread worker").expect("*;...", "family;*clone*;...")
	s.folded("--process chain").expect("*;...", "chain;...")
}

func TestSamplesAddUpToTheCPUTime(t *testing.T) {
	s := newScene(t, "gcc -O2 chain.c -o chain")
	used, _ := strconv.ParseFloat(strings.TrimSpace(s.must(
		`unspool record -e cpu-clock -- bash -c 'TIMEFORMAT=%U; { time for i in 1 2 3 4 5; do ./chain; done; } 2>&1'`).stdout), 64)
	if sampled := float64(s.report("--process chain").Weight) / 1e9; sampled < used*0.8 || sampled > used*1.2 {
		t.Errorf("the samples weigh %.3f s, and the shell measured %.3f s", sampled, used)
	}
}

func TestKernelFramesSitOnTheUserStack(t *testing.T) {
	needRoot(t)
	s := newScene(t, "gcc -O2 modes.c -o modes")
	for range 2 { // the second time, the kernel's symbols are cached
		s.Run("unspool record -- ./modes kernel")
		s.foldedWithKernel("").expect("...;vfs_read_[k];...;*zero*_[k];...", "START;main;read_zeros;*read;entry_SYSCALL_64*_[k];...")
	}
}

func TestAnotherEvent(t *testing.T) {
	s := newScene(t, "gcc -O2 modes.c -o modes")
	s.must("unspool record -e page-faults -- ./modes faults")
	stacks := s.folded("")
	stacks.expectChain("START;main;touch_pages")
	if faults := stacks.Count("...;touch_pages"); faults < 30000 || faults > 50000 {
		t.Errorf("40000 page faults were counted as %d: %+v", faults, s.report("--top 1"))
	}
}

func TestRecordingFitsInLittleLockedMemory(t *testing.T) {
	// Without t.Parallel, since all of a user's recordings share one allowance.
	s := scene{testprog.NewDir(t), t}
	s.Run("gcc -O2 -g chain.c -o chain")
	s.must("ulimit -l 64; unspool record -- ./chain")
	s.folded("").expectChain(inlinedChain)
}

func TestLostSamplesAreCounted(t *testing.T) {
	s := newScene(t, "gcc -O2 chain.c -o chain")
	r := s.must(`unspool record -e cpu-clock -- sh -c 'kill -STOP $PPID; ./chain; ./chain; ./chain; ./chain; kill -CONT $PPID'`)
	expectText(t, r.stderr, "faster than they could be read")
	if report := s.report(""); report.Lost < 100 || report.Lost > 2000 {
		t.Errorf("%d samples were read, and %d lost", report.Samples, report.Lost)
	}
}

func TestTheCommandKeepsItsStreamsAndStatus(t *testing.T) {
	s := newScene(t, "")
	r := s.try("echo in | unspool record sh -c 'cat; echo out; ls /proc/$$/fd; exit 7'")
	if r.stdout != "in\nout\n"+s.must("sh -c 'ls /proc/$$/fd; :'").stdout || r.status != 7 {
		t.Errorf("got %+v", r)
	}
	if r := s.try("unspool record -- sh -c 'kill -SEGV $$'"); r.status != 128+int(syscall.SIGSEGV) {
		t.Errorf("got %+v", r)
	}
}

// startForever returns a recorder, and the pid of a target that does not end.
func (s scene) startForever() (recorder *exec.Cmd, target int, stderr *bytes.Buffer) {
	s.t.Helper()
	recorder, stderr = s.asUser("exec unspool record -- ./modes forever"), new(bytes.Buffer)
	recorder.Stderr, recorder.WaitDelay = stderr, time.Second
	pipe, _ := recorder.StdoutPipe()
	if err := recorder.Start(); err != nil {
		s.t.Fatal(err)
	}
	if _, err := fmt.Fscan(bufio.NewReader(pipe), &target); err != nil {
		s.t.Fatal(err, stderr)
	}
	s.t.Cleanup(func() { _ = syscall.Kill(-recorder.Process.Pid, syscall.SIGKILL) })
	return recorder, target, stderr
}

func TestASignalSavesTheProfile(t *testing.T) {
	for name, c := range map[string]struct {
		signal  syscall.Signal
		toGroup bool
	}{"Ctrl-C": {syscall.SIGINT, true}, "SIGINT": {syscall.SIGINT, false}, "SIGTERM": {syscall.SIGTERM, false}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "gcc -O2 modes.c -o modes")
			recorder, target, stderr := s.startForever()
			time.Sleep(300 * time.Millisecond)
			pid := recorder.Process.Pid
			if c.toGroup {
				pid = -pid
			}
			_ = syscall.Kill(pid, c.signal)
			_ = recorder.Wait()

			expectText(t, stderr.String(), "Saved profile.unspool")
			s.folded("").expectChain("START;main;forever;busy")
			if status := recorder.ProcessState.ExitCode(); status != 128+int(c.signal) || !s.report("").Finished || syscall.Kill(target, 0) == nil {
				t.Errorf("the status is %d, the profile is unfinished, or the target lives", status)
			}
		})
	}
}

func TestAKilledRecorderLeavesItsProfile(t *testing.T) {
	s := newScene(t, "gcc -O2 modes.c -o modes")
	recorder, target, _ := s.startForever()
	time.Sleep(2200 * time.Millisecond)
	_ = recorder.Process.Kill()
	_ = recorder.Wait()

	if err := syscall.Kill(target, 0); err != nil {
		t.Errorf("the target died with the recorder: %v", err)
	}
	s.folded("").expectChain("START;main;forever;busy")
	if r := s.report(""); r.Finished || r.Seconds < 1.2 {
		t.Errorf("the profile has %v s; finished: %v", r.Seconds, r.Finished)
	}
	expectText(t, s.must("unspool report").stderr, "did not finish")
}

func TestTheLastProfileIsKeptAndProfilesArePrivate(t *testing.T) {
	s := newScene(t, "gcc -O2 chain.c -o chain; printf '\\0' >junk; chmod +x junk")
	s.must("umask 0; unspool record -- ./chain; cp profile.unspool first; unspool record -- true; cmp first profile.unspool.old")
	s.must("umask 0; unspool export profile.unspool.old --format pprof -o out.pb.gz")
	expectText(t, s.Run("stat -c %a profile.unspool profile.unspool.old out.pb.gz"), "600\n600\n600\n")

	// A recording that never starts changes nothing.
	before := s.Run("ls -Ai")
	for _, command := range []string{"./missing", "./junk"} {
		if s.try("unspool record -- "+command).status == 0 || s.Run("ls -Ai") != before {
			t.Errorf("recording %s left\n%s", command, s.Run("ls -Ai"))
		}
	}
}

func TestStackBytesNeverReachTheDisk(t *testing.T) {
	s := newScene(t, "gcc -O2 modes.c -o modes")
	s.record("./modes secret 2retnuh-terces-pot").expectChain("START;main;keep_secret;busy")
	// After the file's header, each block is its size and a zstd frame.
	plain := s.Run(`at=12; while [ $at -lt $(stat -c %s profile.unspool) ]; do
		size=$(od -An -tu4 -j$at -N4 profile.unspool); dd if=profile.unspool bs=1 skip=$((at+4)) count=$((size)) status=none | zstd -d; at=$((at+4+size)); done`)
	if !strings.Contains(plain, "keep_secret") || strings.Contains(plain, "top-secret") {
		t.Errorf("the profile holds %q", plain)
	}
}

func TestTheStatusLineIsOnlyOnATerminal(t *testing.T) {
	s := newScene(t, "")
	expectText(t, s.must(`TERM=xterm SHELL=/bin/sh script -qec 'stty cols 80; unspool record -- sleep 1.2' /dev/null </dev/null`).stdout, "unspool: 1s, ", " samples, ")
	if r := s.must("unspool record -- sleep 0.7"); strings.Contains(r.stderr, "\x1b") {
		t.Errorf("got %q", r.stderr)
	}
}

func TestBadInputGetsOneClearMessage(t *testing.T) {
	s := newScene(t, `gcc -O2 chain.c -o chain; gcc deny.c -o deny; gcc -c chain.c; mkfifo fifo; : >empty
		printf 'UNSPOOL\0\x09\0\0\0' >newer; printf 'UNSPOOL\0\x01\0\0\0\x05' >cut; printf 'PERFILE2........' >perf.data`)
	s.must("unspool record -o good -- ./chain")
	for script, message := range map[string]string{
		"unspool record":                                "name the command",
		"unspool record -- no-such-command":             "cannot run no-such-command",
		"unspool record -- ./chain.c":                   "cannot run ./chain.c: permission denied",
		"./deny unspool record --sampler perf ./chain":  "perf_event_open is denied",
		"unspool record -e bogus -- ./chain":            `no event "bogus"`,
		"unspool record -F 0 -- ./chain":                "-F must be",
		"unspool record -F 90000000 -- ./chain":         "perf_event_max_sample_rate",
		"unspool record -o /dev/full -- ./chain":        "cannot write /dev/full: no space left",
		"unspool record -o missing/file -- ./chain":     "cannot write missing/file: no such file",
		"unspool record -o gochain -- ./chain":          "not a file",
		"unspool record --bogus -- ./chain":             "unknown flag",
		"unspool report":                                "there is no profile.unspool here",
		"unspool report chain":                          "chain: not an unspool profile but a program",
		"unspool report chain.c":                        "chain.c: not an unspool profile",
		"unspool report empty":                          "the file is empty",
		"unspool report perf.data":                      "header of this perf.data file is damaged",
		"unspool report gochain":                        "is a directory",
		"unspool report newer":                          "newer unspool, in format 9",
		"unspool report cut":                            "cut short",
		"unspool report good --callers nothing":         "no sampled function matches",
		"unspool report good --focus '('":               "--focus",
		"unspool report good --from 2s --to 1s":         "--to must be later",
		"unspool report good >/dev/full":                "no space left",
		"unspool export good --format svg":              "--format takes",
		"unspool export good --format folded -o ./good": "names the profile itself",
		"unspool symbolize 0x10":                        "-e",
		"unspool symbolize -e chain.c 0x10":             "not an ELF file",
		"unspool symbolize -e chain.o 0x10":             "neither a program nor a shared library",
		"unspool symbolize -e fifo 0x10":                "not a regular file",
	} {
		r := s.try(script)
		if r.status == 0 || r.stdout != "" || !strings.Contains(r.stderr, message) || strings.Count(r.stderr, "\n") != 1 {
			t.Errorf("%s: want one line with %q, got %+v", script, message, r)
		}
	}
}

func TestADiskThatFillsEndsTheRecordingButNotTheCommand(t *testing.T) {
	s := newScene(t, "gcc -O2 chain.c -o chain")
	r := s.try("ulimit -f 1; unspool record -- sh -c 'for i in $(seq 15); do ./chain; done; echo done'")
	if expectText(t, r.stderr, "cannot write profile.unspool: file too large"); r.status != 1 || r.stdout != "done\n" {
		t.Errorf("got %+v", r)
	}
	expectText(t, s.must("unspool report").stderr, "cut short")
}

func TestATargetsPathsAreLookedUpInItsOwnRoot(t *testing.T) {
	needRoot(t)
	// The same path holds another build outside, and the debug link is an
	// absolute symbolic link that leads somewhere else outside too.
	s := newScene(t, `gcc -O2 -g -static chain.c -o chain;`+detachDebugInfo+`
		mkdir -p "jail$PWD" jail/store; mv chain "jail$PWD"; mv chain.debug jail/store/real.debug
		ln -s /store/real.debug "jail$PWD/chain.debug"
		sed s/leaf/impostor/ chain.c >other.c; gcc -O2 -g -static other.c -o chain; cp chain chain.debug
		unspool record -- chroot jail "$PWD/chain"`)
	s.folded("").expectChain(inlinedChain)
}

func TestADebugLinkToAFIFODoesNotBlock(t *testing.T) {
	s := newScene(t, "gcc -O2 -g chain.c -o chain;"+detachDebugInfo+"rm chain.debug; mkfifo chain.debug")
	expectText(t, s.must("timeout -s KILL 60 unspool record -- ./chain").stderr, "chain.debug: not a regular file")
}

func TestATruncatedLibraryDoesNotKillTheRecorder(t *testing.T) {
	s := newScene(t, buildPlugin+"gcc -O2 loader.c -o loader; gcc -O2 -g chain.c -o chain; chmod 777 liba.so")
	s.record("sh -c './loader ./liba.so; : >liba.so; ./chain'").expectChain(inlinedChain)
}
