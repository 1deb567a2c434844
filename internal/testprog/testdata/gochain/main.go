// runtime.main > main.main > main.outer > main.middle (inlined) > main.inner > main.leaf (inlined)
//
// With an argument, it prints the runtime's own account of its stack: for each
// frame, an address, a function, a file and a line.
package main

import (
	"fmt"
	"os"
	"runtime"
)

func leaf(x, i uint64) uint64 { return (x*x ^ i) * (x | 5) }

//go:noinline
func inner(rounds uint64) (x uint64) {
	for i := uint64(0); i < rounds; i++ {
		x = leaf(x, i)
	}
	if len(os.Args) > 1 {
		describe()
	}
	return x
}

func middle(rounds uint64) uint64 { return inner(rounds) + 1 }

//go:noinline
func outer(rounds uint64) uint64 { return middle(rounds) + 1 }

//go:noinline
func describe() {
	pcs := make([]uintptr, 32)
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs)])
	for more := true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		fmt.Printf("%#x %s %s %d\n", f.PC, f.Function, f.File, f.Line)
	}
}

func main() {
	if outer(100_000_000) == 0 {
		os.Exit(1)
	}
}
