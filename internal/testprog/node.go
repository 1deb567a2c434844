package testprog

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Package returns a path in what the scripts have installed.
func Package(parts ...string) string {
	return filepath.Join(os.Getenv("UNSPOOL_FOREIGN_PACKAGES"), filepath.Join(parts...))
}

// Node returns the path of conda-forge's build of a version.
func Node(version string) string { return Package("node"+version, "bin", "node") }

// BuildNode puts the programs for Node in place, with an addon from a compiler.
func BuildNode(compiler string) string {
	return "cp node/* .;" + compiler + " -O2 -shared -fPIC addon.c -o addon.node;"
}

// A Shape is one of known.js.
type Shape struct {
	Name string
	// Chain is its JavaScript functions from drive on, and the native ones that must be
	// among them. Those are patterns, and follow an "@".
	Chain string
}

const toMiddle = "drive;outer;middle;"

// The shapes.
var (
	Inlined     = Shape{"inline", toMiddle + "leaf"}
	Sorting     = Shape{"qsort", toMiddle + "sortNumbers;@sort_numbers;@*qsort*;@compare_by_callback;compare;leaf"}
	Powers      = Shape{"pow", toMiddle + "powers;@*pow*"}
	Deoptimized = Shape{"deopt", toMiddle + "adds;leaf"}
	Matching    = Shape{"regexp", toMiddle + "matches;(regular expression)"}
	Wasm        = Shape{"wasm", toMiddle + "callsWasm;(WebAssembly);imported;leaf"}
)

// A ChainScore counts the samples that are in drive, or may have been.
type ChainScore struct {
	All int
	// Right are complete and have the chain, as far as they go. AtEnd go all the way.
	Right, AtEnd int
	// Skipped lack a function between two others.
	Skipped int
	// Others are all that are not right.
	Others Stacks
}

var (
	managed = regexp.MustCompile(`_\[[ij]\]$`)
	unnamed = regexp.MustCompile(`;(\[incomplete: |\[anon\]|\[unknown\]|\(unknown function\))`)
)

// Score compares stacks with the chain.
func (s Shape) Score(stacks Stacks) ChainScore {
	chain, score := strings.Split(s.Chain, ";"), ChainScore{Others: Stacks{}}
	steps := make([]*regexp.Regexp, len(chain))
	for i, step := range chain {
		steps[i] = Pattern(strings.TrimPrefix(step, "@"))
	}
	for stack, count := range stacks.WithoutKernel() {
		frames := strings.Split(stack, ";")
		first := slices.Index(frames, "drive_[j]")
		if first < 0 && !strings.Contains(stack, ";[incomplete: ") {
			continue
		}
		// A step may repeat, as qsort's do. Frames that are no step are V8's and C's own.
		next, skipped, foreign := 0, false, first < 0 || unnamed.MatchString(stack)
		for _, frame := range frames[max(first, 0):] {
			name := managed.ReplaceAllString(frame, "")
			switch i := slices.IndexFunc(steps, func(p *regexp.Regexp) bool { return p.MatchString(name) }); {
			case i >= 0:
				next, skipped = max(next, i+1), skipped || i > next
			case strings.HasSuffix(frame, "_[j]") && next != slices.Index(chain, "sortNumbers")+1: // which loads the addon
				foreign = true
			}
		}
		switch score.All += count; {
		case skipped && !foreign:
			score.Skipped += count
			fallthrough
		case foreign:
			score.Others[stack] = count
		case next == len(chain):
			score.AtEnd += count
			fallthrough
		default:
			score.Right += count
		}
	}
	return score
}

// CountUnnamed counts the samples that are incomplete, or have a generated frame with no name.
func CountUnnamed(stacks Stacks) (samples int) {
	for stack, count := range stacks {
		if unnamed.MatchString(stack) {
			samples += count
		}
	}
	return samples
}

// Churns are the flags and shapes of churn.js.
var Churns = map[string]string{"code": "--expose-gc churn.js code", "closures": "--max-semi-space-size=1 churn.js closures"}

var numbered = regexp.MustCompile(`;(?:caller|callee|from)_(\d+)_\[`)

// ScoreChurn counts the samples of churn.js that are in a numbered function, and those
// that have one unnamed. It returns the stacks that have a wrong name.
func ScoreChurn(stacks Stacks) (named, unknown int, wrong Stacks) {
	wrong = Stacks{}
	for stack, count := range stacks.WithoutKernel() {
		matches := numbered.FindAllStringSubmatch(stack, -1)
		if unnamed.MatchString(stack) {
			unknown += count
		} else if matches != nil {
			named += count
		}
		for _, m := range matches {
			n, _ := strconv.Atoi(m[1])
			if m[1] != matches[0][1] || strings.Contains(stack, []string{";from_b_", ";from_a_"}[n%2]) {
				wrong[stack] = count
			}
		}
	}
	return named, unknown, wrong
}
