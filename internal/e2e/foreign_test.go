//go:build linux && amd64

package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/unspool/unspool/internal/testprog"
)

// expectTour checks the stacks of tour.c, where the C library may have no symbols.
func (s stacks) expectTour() {
	s.t.Helper()
	const start = "tour;*start;*;*;main;"
	s.expectChain(start + "outer;middle_[i];inner")
	s.expectChain(start + "sort;...;compare;comparing")
	s.expectChain(start + "provoke;*;...;on_signal;handling")
	s.expectChain("tour;*;*;in_thread;threaded")
}

func buildTourFor(target testprog.Target, flags string) string {
	// The program has lines, but only the tables that it gets by default.
	return target.GCC() + " -O2 -g -pthread tour.c -o tour " + flags + ";" + target.Triple + "-objcopy -R .debug_frame tour;"
}

func TestAForeignProgram(t *testing.T) {
	for _, target := range testprog.Targets[1:] {
		for flags, sysroot := range map[string]string{"-pie": "--sysroot " + target.Sysroot(), "-static": ""} {
			t.Run(target.Name+flags, func(t *testing.T) {
				s := newScene(t, buildTourFor(target, flags))
				expectText(t, s.must("unspool record -F 249 "+sysroot+" -- ./tour 200").stderr, "qemu sampler")
				s.folded("").expectTour()
			})
		}
	}
}

func TestAForeignProgramNeedsItsLibraries(t *testing.T) {
	s := newScene(t, buildTourFor(testprog.Targets[1], ""))
	r := s.try("unspool record -- ./tour 10")
	if expectText(t, r.stderr, "pass --sysroot"); r.status == 0 {
		t.Error("it succeeded")
	}
}

func TestAForeignProgramOutlivesTheRecording(t *testing.T) {
	s := newScene(t, testprog.Targets[1].GCC()+" -O2 -static -pthread unaware.c -o unaware")
	expectText(t, s.must("unspool record --duration 300ms -- ./unaware signals 1000").stdout, "undisturbed")
	expectText(t, s.must("unspool record -- ./unaware pipe 1000").stdout, "undisturbed")

	recorder, _, out := s.start("unspool record -- ./unaware signals 1500")
	time.Sleep(400 * time.Millisecond)
	_ = recorder.Process.Signal(syscall.SIGKILL)
	if verdict, _ := out.ReadString('\n'); verdict != "undisturbed\n" {
		t.Errorf("the target says %q", verdict)
	}
}
