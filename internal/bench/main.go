//go:build linux

// Command bench runs unspool beside its peers, and prints the tables that
// docs/performance.md holds. Arguments pick groups: record, walk, names, stack,
// sample, perfdata, node, dart, mono and accuracy, and soak, which runs only if it is named.
package main

import (
	"fmt"
	"log"
	"os"
	"slices"
	"sync"

	"github.com/unspool/unspool/internal/testprog"
)

// A bench is one run, in a scratch directory that holds the unspool command.
type bench struct {
	*testprog.Dir
	cleanups []func()
	// perfRun is the measurement of the perf record that made perf.data.
	perfRun *usage
}

func (*bench) Helper()            {}
func (b *bench) Cleanup(f func()) { b.cleanups = append(b.cleanups, f) }

func (b *bench) Fatalf(format string, args ...any) {
	b.clean()
	log.Fatalf(format, args...)
}

func (b *bench) check(err error) {
	if err != nil {
		b.Fatalf("%v", err)
	}
}

func (b *bench) clean() {
	for _, cleanup := range b.cleanups {
		cleanup()
	}
}

var printHeading = sync.OnceFunc(func() { fmt.Println("| Work | unspool | Peer | Target | Met |\n|---|---|---|---|---|") })

func row(work, ours, peer, target string, met bool) {
	printHeading()
	verdict := map[bool]string{true: "yes", false: "**no**"}[met]
	if target == "" {
		verdict = ""
	}
	fmt.Printf("| %s | %s | %s | %s | %s |\n", work, ours, peer, target, verdict)
}

func main() {
	b := new(bench)
	b.Dir = testprog.NewDir(b)
	defer b.clean()
	b.BuildUnspool()
	b.Run("cp '" + testprog.Root() + "/examples/heavy.cc' .")

	for _, group := range []struct {
		name string
		run  func()
	}{
		{"record", b.record}, {"walk", b.walk}, {"names", b.names}, {"stack", b.stack},
		{"sample", b.sample}, {"perfdata", b.perfData}, {"node", b.node}, {"dart", b.dart}, {"mono", b.mono}, {"accuracy", b.accuracy}, {"soak", b.soak},
	} {
		if len(os.Args) == 1 && group.name != "soak" || slices.Contains(os.Args[1:], group.name) {
			group.run()
		}
	}
}
