//go:build linux && amd64

package process_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/process"
	"github.com/unspool/unspool/unwind"
)

func TestEveryWalkOfADamagedCoreEndsWithAReason(t *testing.T) {
	d := testprog.NewDir(t)
	t.Setenv("UNSPOOL_CACHE_DIR", d.File("cache"))
	t.Setenv("DEBUGINFOD_URLS", "")
	target := testprog.Targets[2]
	d.Run(target.GCC() + ` -O2 -w -pthread crash.c -o crash; mkdir core
		(ulimit -c unlimited; qemu-arm -s 65536 -L ` + target.Sysroot() + ` ./crash abort 1) 2>/dev/null || mv qemu_*.core dumped`)
	whole, random, opened := d.Read("dumped"), rand.New(rand.NewPCG(1, 1)), 0
	for range 150 {
		data := bytes.Clone(whole[:len(whole)-random.IntN(len(whole))*random.IntN(2)])
		for range 8 {
			// The headers and the notes come first.
			data[random.IntN(min(len(data), 2500))] = byte(random.Uint32())
		}
		d.Write("damaged", data)
		stacks, err := process.ReadCore(d.File("damaged"), process.Options{Exe: d.File("crash"), Sysroot: target.Sysroot(), Registers: true})
		if err != nil {
			continue
		}
		opened++
		for _, thread := range stacks.Threads {
			if thread.Stop == unwind.Unstopped || len(thread.Frames) == 0 {
				t.Fatalf("got %+v", thread)
			}
		}
	}
	if opened < 50 {
		t.Errorf("only %d cores opened", opened)
	}
}
