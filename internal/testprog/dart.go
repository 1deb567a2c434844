package testprog

import (
	"fmt"
	"regexp"
	"strings"
)

// BuildDart puts the programs for Dart in place, with their C functions, and links the SDK as sdk.
func BuildDart() string {
	return "cp dart/* .; gcc -O2 -w -shared -fPIC spin.c -o spin.so; ln -sfn " + Package("dart", "bin") + " sdk;"
}

// A DartMode is one way to run a program. In its scripts, NAME stands for that.
type DartMode struct{ Name, build, command string }

const compileDart = "sdk/dart --suppress-analytics compile "

// The modes.
var (
	DartJIT   = DartMode{"jit", "true", "sdk/dart NAME.dart"}
	DartAOT   = DartMode{"aot", compileDart + "aot-snapshot NAME.dart", "sdk/dartaotruntime NAME.aot"}
	DartExe   = DartMode{"exe", compileDart + "exe NAME.dart", "./NAME.exe"}
	DartModes = []DartMode{DartJIT, DartAOT, DartExe}
)

// Build returns the script that compiles a program.
func (m DartMode) Build(name string) string { return strings.ReplaceAll(m.build, "NAME", name) + ";" }

// Command returns what runs a program, up to its arguments.
func (m DartMode) Command(name string) string {
	return strings.ReplaceAll(m.command, "NAME", name) + " "
}

// BuildDartGuests compiles the programs that churn.dart runs.
func BuildDartGuests() (script string) {
	for number, letter := range "ab" {
		script += fmt.Sprintf("sed 's/NUMBER/%d/g; s/LETTER/%c/g' guest.dart >guest%[1]d.dart; %[3]skernel guest%[1]d.dart;", number, letter, compileDart)
	}
	return script
}

// Sass returns the command of Dart Sass, for an architecture as npm names it.
func Sass(architecture string) string {
	home := Package("sass-"+architecture, "dart-sass", "src")
	return home + "/dart " + home + "/sass.snapshot "
}

// The shapes of known.dart.
var (
	DartInlined = Shape{"inline", toMiddle + "sums;leaf"}
	DartSorting = Shape{"qsort", toMiddle + "sortNumbers;*qsort.#ffiClosure*;qsort_r;stub FfiCallbackTrampoline;_FfiCallbackcompare;compare;leaf"}
	DartShapes  = []Shape{
		{"leaf", toMiddle + "leaf"}, DartInlined, DartSorting, {"call", toMiddle + "callsC;*spin.#ffiClosure*;spin"},
		{"leafcall", toMiddle + "callsCAsLeaf;*spinAsLeaf.#ffiClosure*;spin"}, {"deopt", toMiddle + "adds;plus"},
	}
)

// AsFromNode marks stacks as Score and CountUnnamed expect, with only drive as generated
// code. Dart's stubs and libraries may then be among a chain.
func AsFromNode(stacks Stacks) Stacks {
	marked := Stacks{}
	for stack, count := range stacks {
		plain := strings.NewReplacer("_[j]", "", ";[jit]", ";[anon]", ";[dart]+", ";[anon]+").Replace(stack)
		marked[drive.ReplaceAllString(plain, ";main;drive_[j]$1")] += count
	}
	return marked
}

var drive = regexp.MustCompile(`;main;drive(;|$)`)

// ScoreDartChurn is ScoreChurn for the samples of churn.dart that are in a guest's C function.
func ScoreDartChurn(stacks Stacks) (named, unknown int, wrong Stacks) {
	wrong = Stacks{}
	for number, letter := range "ab" {
		want := fmt.Sprintf("main;caller_%d;callee_%[1]d;init_marker.#ffiClosure0;CallNativeThroughSafepoint;from_%c_c", number, letter)
		chain := strings.Split(want, ";")
		for stack, count := range AsFromNode(stacks.WithoutKernel()) {
			frames := strings.Split(stack, ";")
			if frames[len(frames)-1] != chain[len(chain)-1] {
				continue
			}
			for i := 1; i <= min(len(chain), len(frames)) && !strings.HasPrefix(frames[len(frames)-i], "[incomplete"); i++ {
				if frame := frames[len(frames)-i]; frame != chain[len(chain)-i] && !strings.HasPrefix(frame, "[anon]") {
					wrong[stack] = count
				}
			}
			if unnamed.MatchString(stack) {
				unknown += count
			} else {
				named += count
			}
		}
	}
	return named, unknown, wrong
}
