// Go and C call each other, twice over:
//
//	main.main > main.first > c_outer > goMiddle > main.second > c_inner > goLeaf > main.goSpin
//
// c_outer and c_inner also call c_spin. Then a thread of C's own calls back:
//
//	c_thread > goLeaf > main.goSpin
//
// The argument is the milliseconds for each of those. With a second one, goLeaf
// prints the pid and waits for the end of its input, or crashes.
package main

// void c_outer(int);
// void c_inner(int);
// void c_start_thread(int);
// void c_crash(void);
import "C"

import (
	"fmt"
	"os"
	"strconv"
	"time"
)

var sink uint64

//go:noinline
func goSpin(units int) {
	x := sink
	for i := 0; i < units*800_000; i++ {
		x = x*x + 1
	}
	sink = x
}

//export goLeaf
func goLeaf(units C.int) {
	if len(os.Args) > 2 {
		hold(os.Args[2] == "crash")
	}
	goSpin(int(units))
}

//go:noinline
func hold(crash bool) {
	ended := make(chan bool)
	go func() {
		time.Sleep(200 * time.Millisecond) // until the other is parked
		fmt.Println(os.Getpid())
		if crash {
			C.c_crash()
		}
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(0)
	}()
	<-ended
}

//export goMiddle
func goMiddle(units C.int) { second(units) }

//go:noinline
func second(units C.int) { C.c_inner(units) }

//go:noinline
func first(units C.int) { C.c_outer(units) }

func main() {
	units, _ := strconv.Atoi(os.Args[1])
	first(C.int(units))
	C.c_start_thread(C.int(units))
}
