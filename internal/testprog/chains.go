package testprog

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Pattern compiles frames joined by ";". A frame "..." stands for any number of
// frames, and "*" for any part of a name. "START" is how glibc reaches main.
func Pattern(frames string) *regexp.Regexp {
	expr := regexp.QuoteMeta(strings.ReplaceAll(frames, "START", "*;_start;*libc*;*libc*"))
	return regexp.MustCompile("^" + strings.NewReplacer(`;\.\.\.`, "(;[^;]+)*", `\.\.\.;`, "([^;]+;)*", `\*`, "[^;]*").Replace(expr) + "$")
}

// Stacks are the counts of folded lines. A function that calls itself a hundred
// times or more is one frame, such as "descend×5000".
type Stacks map[string]int

// ParseFolded fails on a line that is malformed or repeated.
func ParseFolded(text string) (Stacks, error) {
	all := Stacks{}
	for line := range strings.Lines(text) {
		space := strings.LastIndexByte(line, ' ')
		count, err := strconv.Atoi(strings.TrimSpace(line[space+1:]))
		if err != nil || space < 0 || all[foldRecursion(line[:space])] != 0 {
			return nil, fmt.Errorf("a folded line is malformed or repeated: %.500q", line)
		}
		all[foldRecursion(line[:space])] = count
	}
	return all, nil
}

func foldRecursion(stack string) string {
	const long = 100
	var folded []string
	for frames := strings.Split(stack, ";"); len(frames) > 0; {
		run := 1
		for run < len(frames) && frames[run] == frames[0] {
			run++
		}
		if run >= long {
			folded = append(folded, frames[0]+"×"+strconv.Itoa(run))
		} else {
			folded = append(folded, frames[:run]...)
		}
		frames = frames[run:]
	}
	return strings.Join(folded, ";")
}

var kernelFrames = regexp.MustCompile(`(;[^;]*_\[k\])+$`)

// WithoutKernel merges the stacks that differ only in the kernel's frames.
func (s Stacks) WithoutKernel() Stacks {
	user := Stacks{}
	for stack, count := range s {
		user[kernelFrames.ReplaceAllString(stack, "")] += count
	}
	return user
}

// Count adds up the stacks that match a Pattern.
func (s Stacks) Count(frames string) (samples int) {
	matches := Pattern(frames)
	for stack, count := range s {
		if matches.MatchString(stack) {
			samples += count
		}
	}
	return samples
}

func (s Stacks) String() string {
	var text strings.Builder
	for stack, count := range s {
		if text.Len() < 4000 {
			fmt.Fprintln(&text, stack, count)
		}
	}
	return text.String()
}
