// Spends the milliseconds of its argument in each of the runtime's own switches:
//
//	main.grow > main.recurse ... > runtime.morestack > runtime.newstack > runtime.copystack
//	main.main > main.allocate > runtime.mallocgc ... > runtime.systemstack > ...
//	main.main > main.clock > time.Now > ... the vdso
//	main.main > main.yield > runtime.Gosched, and runtime.mcall > ... > runtime.schedule
package main

import (
	"os"
	"runtime"
	"strconv"
	"time"
)

var kept []byte

//go:noinline
func recurse(depth int) int {
	if depth == 0 {
		return 0
	}
	return recurse(depth-1) + 1
}

//go:noinline
func grow(done chan<- int) { done <- recurse(3000) }

//go:noinline
func allocate() {
	for i := 0; i < 100; i++ {
		kept = make([]byte, 40<<10)
	}
}

//go:noinline
func clock() {
	for i := 0; i < 1000; i++ {
		time.Now()
	}
}

//go:noinline
func yield() {
	for i := 0; i < 100; i++ {
		runtime.Gosched()
	}
}

func main() {
	units, _ := strconv.Atoi(os.Args[1])
	done := make(chan int)
	for _, work := range []func(){func() { go grow(done); <-done }, allocate, clock, yield} {
		for end := time.Now().Add(time.Duration(units) * time.Millisecond); time.Now().Before(end); {
			work()
		}
	}
}
