package testprog

import (
	"regexp"
	"slices"
	"strings"
)

// A Workload is a program whose stacks are known from its source.
type Workload struct {
	Name, Build string
	// Command has UNITS where it takes the milliseconds to run for.
	Command string
	// Chains are whole stacks. A sample in the last function of any of them must be
	// one of them, and any other sample must start as one of Roots does.
	Chains, Roots []string
}

// GoModule makes the directory of test programs one.
const GoModule = "printf 'module programs\\ngo 1.18\\n' >go.mod;"

var (
	glibcRoots = []string{"*;_start;...", "*;_dl_start_user;...", "*;clone3;..."}
	goRoots    = append([]string{
		"*;runtime.goexit;...", "*;runtime.mstart;...", "*;runtime.mcall;...",
		"*;runtime.rt0_go;...", "*;runtime.clone;...", "*;gogo;...",
		// A goroutine that was preempted has been given up.
		"*;runtime.morestack;runtime.newstack;...;runtime.goschedImpl*;...", "*;runtime.morestack;runtime.newstack;runtime.preemptPark*;...",
	}, glibcRoots...)
)

// The steps between Go and C, in gocgo.
const (
	goToC = ";main._Cfunc_*;runtime.cgocall;runtime.asmcgocall;"
	cToGo = ";crosscall2;runtime.cgocallback;runtime.cgocallbackg;runtime.cgocallbackg;runtime.cgocallbackg1;_cgoexp_*;"

	// InOuterC and the two after it are the stacks of gocgo, without its process.
	InOuterC = "runtime.goexit;runtime.main;main.main;main.first" + goToC + "c_outer"
	InInnerC = InOuterC + ";goMiddle" + cToGo + "main.goMiddle*;main.second" + goToC + "c_inner"
	InGoLeaf = InInnerC + ";goLeaf" + cToGo + "main.goLeaf"
)

// Compile needs a copy of examples/heavy.cc.
const Compile = "clang++-19 -std=c++17 -O2 -c heavy.cc -o /dev/null"

const buildDeep = "gcc -O2 -pthread deep.c -o deep"

// The workloads.
var (
	OneMegabyte = Workload{"a 1 MB recursion", buildDeep, "./deep 1mb UNITS", []string{"START;main;run;descend×16384;busy"}, glibcRoots}
	WideFrame   = Workload{"one frame of 128 KB", buildDeep, "./deep wide UNITS", []string{"START;main;run;wide;busy"}, glibcRoots}
	DeepFiber   = Workload{"a deep fiber", buildDeep, "./deep many UNITS fiber", []string{"deep;*;run;descend×5000;busy"}, append([]string{"deep;*;run;..."}, glibcRoots...)}
	HugeThread  = Workload{"a 24 MB stack", buildDeep, "./deep 24mb UNITS thread", []string{"deep;clone3;start_thread;run;padded×6000;busy"}, glibcRoots}
	Musl        = Workload{
		"musl, 5,000 frames in a thread", "musl-gcc -O2 -pthread deep.c -o deep", "./deep many UNITS thread",
		[]string{"deep;*;*;run;descend×5000;busy"}, []string{"deep;*clone*;...", "deep;_start;...", "deep;_dlstart*;...", "deep;libc.so+*;..."},
	}
	GoAndC = Workload{
		"Go with cgo callbacks", GoModule + "go build -o calls ./gocgo", "./calls $((UNITS / 4))",
		[]string{"calls;" + InOuterC + ";c_spin", "calls;" + InInnerC + ";c_spin", "calls;" + InGoLeaf + ";main.goSpin", "calls;clone3;start_thread;c_thread;goLeaf" + cToGo + "main.goLeaf;main.goSpin"},
		goRoots,
	}
	GoSwitches = Workload{
		"Go's own switches", GoModule + "go build -ldflags=-s -o switches ./goswitch", "./switches $((UNITS / 4))",
		nil, goRoots,
	}
	Clang = Workload{"`clang++ -O2`", "", Compile, nil, []string{"START;main;...", "*;_dl_start_user;...", "START;exit;...", "START;__run_exit_handlers;...", "*;_start;_dl_start;...", "*;_start;__libc_start_main*;..."}}
)

// A Score counts samples. Those that are neither right nor wrong are marked incomplete.
type Score struct {
	All, Right int
	// Wrong has those that claim to be complete, and are not the known chain.
	Wrong Stacks
}

// Score compares stacks with what the program's source says.
func (w *Workload) Score(stacks Stacks) Score {
	compile := func(list []string) (patterns []*regexp.Regexp) {
		for _, frames := range list {
			patterns = append(patterns, Pattern(frames))
		}
		return patterns
	}
	chains, roots := compile(w.Chains), compile(w.Roots)
	score := Score{Wrong: Stacks{}}
	for stack, count := range stacks.WithoutKernel() {
		wanted := roots
		if leaf := stack[strings.LastIndexByte(stack, ';')+1:]; slices.ContainsFunc(w.Chains, func(chain string) bool { return strings.HasSuffix(chain, ";"+leaf) }) {
			wanted = chains
		}
		score.All += count
		switch {
		// The kernel's own work to start and end a process has no other frames.
		case !strings.Contains(stack, ";"), slices.ContainsFunc(wanted, func(p *regexp.Regexp) bool { return p.MatchString(stack) }):
			score.Right += count
		case !strings.Contains(stack, ";[incomplete: "):
			score.Wrong[stack] = count
		}
	}
	return score
}
