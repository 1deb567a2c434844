//go:build linux && amd64

package process_test

import (
	"fmt"
	"log"
	"os/exec"
	"time"

	"github.com/unspool/unspool/process"
)

func ExampleReadPID() {
	sleeper := exec.Command("sleep", "10")
	if err := sleeper.Start(); err != nil {
		log.Fatal(err)
	}
	time.Sleep(300 * time.Millisecond)

	stacks, err := process.ReadPID(sleeper.Process.Pid, process.Options{})
	_ = sleeper.Process.Kill()
	if err != nil {
		log.Fatal(err)
	}
	thread := stacks.Threads[0]
	fmt.Println(thread.Name, "is in", thread.Frames[0].Function, "and its walk reached the", thread.Stop)
	// Output: sleep is in clock_nanosleep and its walk reached the root
}

func ExampleReadCore() {
	stacks, err := process.ReadCore("core", process.Options{Exe: "server", Sysroot: "/usr/aarch64-linux-gnu"})
	if err != nil {
		log.Fatal(err)
	}
	for _, problem := range stacks.Problems {
		log.Println(problem)
	}
	for _, frame := range stacks.Threads[0].Frames {
		fmt.Printf("%s at %s:%d\n", frame.Function, frame.File, frame.Line)
	}
}
