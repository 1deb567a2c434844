//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/unspool/unspool/internal/check"
	"github.com/unspool/unspool/internal/oracle"
	"github.com/unspool/unspool/internal/testprog"
)

// A standing is one architecture's totals, for each of oracle.Forms.
type standing struct {
	ours [len(oracle.Forms)]check.Score
	gdb  [len(oracle.Forms)]struct{ right, asked int }
}

// accuracy prints a table of its own. Nothing in it is timed.
func (b *bench) accuracy() {
	standings := make([]standing, len(testprog.Targets))
	var mu sync.Mutex
	var runs errgroup.Group
	runs.SetLimit(2)
	for i, target := range testprog.Targets {
		builds := []string{target.GCC() + " -O2 unseen_library.c -lm" + zlibFlags(target)}
		for _, level := range []string{"-O0", "-O2", "-Os"} {
			builds = append(builds, target.GCC()+" unseen.c "+level, target.Clang()+" unseen.c "+level)
		}
		for _, build := range builds {
			d := testprog.NewDir(b)
			runs.Go(func() error {
				gdb := oracle.NewGDB(target.Arch)
				forms, err := oracle.Shadow(d, target, build, gdb.Watch)
				for form, name := range oracle.Forms {
					right, asked := gdb.Score(d, name)
					mu.Lock()
					standings[i].ours[form].Add(forms[form].Score)
					standings[i].gdb[form].right += right
					standings[i].gdb[form].asked += asked
					mu.Unlock()
				}
				return err
			})
		}
	}
	b.check(runs.Wait())

	fmt.Println("\n| Architecture | Instructions | With correct CFI | Default flags | No tables, stripped | Wrong, yet complete |\n|---|---|---|---|---|---|")
	share := func(part, whole int) string { return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(whole)) }
	for i, s := range standings {
		gdb := func(form int) string { return " (gdb " + percent(s.gdb[form].right, s.gdb[form].asked) + ")" }
		described, usual, stripped := s.ours[0], s.ours[1], s.ours[2]
		fmt.Printf("| %s | %d | %d of %d%s | %s%s | %s%s | %s |\n", testprog.Targets[i].Name, usual.PCs,
			described.DescribedRight, described.Described, gdb(0), share(usual.Right, usual.PCs), gdb(1), share(stripped.Right, stripped.PCs), gdb(2),
			share(max(described.FalselyComplete, usual.FalselyComplete, stripped.FalselyComplete), usual.PCs))
	}
	fmt.Println("| Target | | all | 99.5% | 98% | under 0.1% |")
}

// zlibFlags links Debian's zlib for a target, which scripts/bench has unpacked.
// Debian has none for big-endian MIPS.
func zlibFlags(target testprog.Target) string {
	root := testprog.Package(target.Debian, "usr")
	library := filepath.Join(root, "lib", target.Triple, "libz.a")
	if target.Debian == "" {
		return ""
	}
	return fmt.Sprintf(" -DHAVE_ZLIB -idirafter '%s/include' '%s'", root, library)
}
