//go:build linux && amd64

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/testprog"
)

func goBuild(command, arguments string) string {
	return testprog.GoModule + "env -u GOROOT -u GOFLAGS " + command + " build " + arguments
}

func (s stacks) expectGoSwitches() {
	s.t.Helper()
	const inMain = "*;runtime.goexit;runtime.main;main.main;"
	s.expect("...;main.recurse*;runtime.morestack;...", "*;runtime.goexit;...;main.grow;main.recurse*;...;runtime.morestack;...")
	s.expect("...;runtime.schedule;...", "*;runtime.m*;...")
	if s.Count(inMain+"main.allocate;...;runtime.systemstack;*;...") == 0 || s.Count(inMain+"main.clock;...;time.now*;...") == 0 {
		s.t.Errorf("no stack goes through systemstack, or none to the clock:\n%v", s)
	}
	if score := testprog.GoSwitches.Score(s.Stacks); len(score.Wrong) > 0 || score.Right < score.All*9/10 {
		s.t.Errorf("%d of %d are right, and these are wrong:\n%v", score.Right, score.All, score.Wrong)
	}
}

func TestGosOwnSwitches(t *testing.T) {
	for _, command := range goCommands() {
		for _, u := range users {
			t.Run(command+"/"+u.name, func(t *testing.T) {
				s := newScene(t, buildDeny+goBuild(command, "-buildmode=pie -ldflags=-s -o switches ./goswitch"))
				s.as(u, "unspool record -- ./switches 500")
				s.folded("").expectGoSwitches()
			})
		}
	}
}

func TestGoAndCInEveryKindOfBuild(t *testing.T) {
	for _, command := range goCommands() {
		t.Run(command, func(t *testing.T) {
			s := newScene(t, goBuild(command, "-buildmode=pie -o calls ./gocgo"))
			s.as(users[0], "unspool record -- ./calls 100")
			s.expectKnownChains(&testprog.GoAndC)
		})
	}
	t.Run("plugin", func(t *testing.T) {
		s := newScene(t, `mkdir host; sed -i 's/^func main/func main() {}\nfunc Run/' goswitch/main.go
			echo 'package main; import "plugin"; func main() { p, _ := plugin.Open("./p.so"); f, _ := p.Lookup("Run"); f.(func())() }' >host/main.go;`+
			goBuild("go", "-buildmode=plugin -o p.so ./goswitch; go build -o switches ./host"))
		s.as(users[0], "unspool record -- ./switches 200")
		if stacks := s.folded(""); stacks.Count("*;runtime.goexit;runtime.main;main.main;*Run;...;runtime.systemstack;...") == 0 || stacks.Count("*;[incomplete*;...") > enough {
			t.Errorf("got:\n%v", stacks)
		}
	})
	t.Run("c-shared", func(t *testing.T) {
		s := newScene(t, goBuild("go", "-buildmode=c-shared -o libcalls.so ./gocgo")+`
			echo 'void c_outer(int); int main(void) { c_outer(150); return 0; }' | gcc -xc - -o calls -L. -lcalls -Wl,-rpath,"$PWD"`)
		s.as(users[0], "unspool record -- ./calls")
		s.folded("").expectChain("START;main;c_outer;goMiddle;...;main.second;...;c_inner;goLeaf;...;main.goSpin")
	})
}

func crossGo(target testprog.Target, cgo int) string {
	return fmt.Sprintf("CGO_ENABLED=%d GOARCH=%s CC='%s' go", cgo, target.GOARCH, target.GCC())
}

func TestGoOfOtherArchitecturesIsSampled(t *testing.T) {
	for _, target := range testprog.Targets[1:] {
		if target.GOARCH != "" {
			t.Run(target.Name, func(t *testing.T) {
				s := newScene(t, goBuild(crossGo(target, 0), "-ldflags=-s -o switches ./goswitch"))
				s.must("timeout -s KILL 100 unspool record -F 249 -- ./switches 1000")
				s.folded("").expectGoSwitches()
			})
		}
	}
}

// expectGoroutines checks those of gocgo, while it holds.
func expectGoroutines(t *testing.T, threads []threadJSON, chain string) {
	t.Helper()
	states := map[int]string{}
	for _, thread := range threads {
		if thread.Goroutine == 1 {
			expectThread(t, thread, "root;"+chain+";main.hold;...;runtime.gopark")
		}
		if _, twice := states[thread.Goroutine]; twice && thread.Goroutine != 0 || thread.Stop != "root" {
			t.Errorf("goroutine %d is listed twice, or has the stack %v", thread.Goroutine, thread)
		}
		states[thread.Goroutine] = thread.State
	}
	onThread := func(t threadJSON) bool {
		return t.TID != 0 && t.Goroutine != 0 && strings.Contains(t.String(), "main.hold.func1")
	}
	if states[1] != "chan receive" || states[2] != "force gc (idle)" || !slices.ContainsFunc(threads, onThread) {
		t.Errorf("the goroutines are %v, in %v", states, threads)
	}
}

// Stripping takes the names of C's functions, and leaves Go's.
var strippedChain = strings.NewReplacer("c_outer", "*", "c_inner", "*", ";goMiddle;", ";*;", ";goLeaf;", ";*;").Replace(testprog.InGoLeaf)

func TestStackListsEveryGoroutine(t *testing.T) {
	for _, command := range goCommands() {
		t.Run(command, func(t *testing.T) {
			s := newScene(t, goBuild(command, "-ldflags=-s -o calls ./gocgo")+"; mkfifo -m 666 input")
			_, pid, _ := s.start("./calls 1 wait <>input")
			expectGoroutines(t, s.threads(fmt.Sprint(pid)), strippedChain)
			expectText(t, s.must(fmt.Sprint("unspool stack ", pid)).stdout, "Goroutine 1 [chan receive]\n", "), goroutine ")
		})
	}
}

func TestGoroutinesInCoresOfEveryArchitecture(t *testing.T) {
	for _, target := range testprog.Targets {
		// Go has no cgo for big-endian MIPS.
		if target.GOARCH != "" && target.Arch != arch.MIPS64 {
			t.Run(target.Name, func(t *testing.T) {
				s := newScene(t, goBuild(crossGo(target, 1), "-o calls ./gocgo"))
				s.dump(target, "./calls 1 crash")
				// Which wrappers have frames of their own depends on the architecture.
				chain := strings.NewReplacer("asmcgocall;", "asmcgocall;...;", "cgocallbackg;runtime.cgocallbackg;", "cgocallbackg;...;").Replace(testprog.InGoLeaf)
				expectGoroutines(t, s.threads("dumped --sysroot "+target.Sysroot()), chain)
			})
		}
	}
}
