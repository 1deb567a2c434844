// main.steps > main.small > main.large > main.leaf
//
// Stepping is slow enough for the runtime to preempt it, so that is turned off.
package main

import "os"

//go:noinline
//go:nosplit
func leaf(n int) int {
	return n + 1
}

//go:noinline
//go:nosplit
func large(n int) int {
	var room [64]int
	room[n] = leaf(n)
	return room[n&7]
}

//go:noinline
//go:nosplit
func small(n int) int { return large(n) + leaf(n) }

//go:noinline
//go:nosplit
func steps() int { return small(1) + small(2) }

func main() { os.Exit(steps() - 10) }
