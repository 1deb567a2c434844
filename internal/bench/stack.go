//go:build linux

package main

import "fmt"

func (b *bench) stack() {
	dump := func(arguments, name string) {
		b.Run("(ulimit -c unlimited; ./crash " + arguments + ") 2>/dev/null || mv core " + name)
	}
	b.Run("gcc -O2 -g -w -pthread crash.c -o crash")
	dump("segv 999", "threads.core")
	ours, theirs := b.timed("", "./unspool stack --json threads.core"), b.timed("", "eu-stack -i -s --core threads.core -e crash")
	bare := b.timed("", "eu-stack --core threads.core -e crash")
	fastest := min(theirs.wall, bare.wall)
	row("All stacks of a 1,000-thread core, with inlines and lines", fmt.Sprintf("%.3f s (%.0fx)", ours.wall, fastest/ours.wall),
		fmt.Sprintf("eu-stack: %.2f s, or %.2f s without them", theirs.wall, bare.wall), "20x", fastest >= 20*ours.wall)

	dump("segv 3", "small.core")
	dump("segv 3 10000", "large.core")
	small, large := b.timed("", "./unspool stack small.core"), b.timed("", "./unspool stack large.core")
	row("Memory for a 10 GB core", fmt.Sprintf("%.1f MB", large.memory), fmt.Sprintf("a small core: %.1f MB", small.memory), "no more", large.memory <= 1.1*small.memory)
}
