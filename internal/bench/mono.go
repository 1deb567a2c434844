//go:build linux

package main

import (
	"fmt"
	"log"
	"path/filepath"

	"github.com/unspool/unspool/internal/testprog"
)

func (b *bench) mono() {
	b.Run(testprog.BuildMono("gcc", "known", "gaps") + "gcc -O2 -shared -fPIC -DADDON gaps.c -o gaps.so")
	for _, version := range []string{"6.8", "6.12"} {
		b.Run("ln -sf " + testprog.Monos()[version] + " cli")
		b.monoChains("Mono " + version)
		b.monoCompiler("Mono "+version, filepath.Join(testprog.Monos()[version], "../../lib/mono/4.5/mcs.exe"))
	}
	const record = "./unspool record -e cpu-clock -- mono gaps.exe"
	_, lost := b.gaps("mono gaps.exe", record, asNobody+record)
	root, user := lost[1]-lost[0], lost[2]-lost[0]
	row("Mono 6.8, time taken from the target", fmt.Sprintf("root %.1f%%; user %.1f%%", root, user), "", "3%", max(root, user) <= 3)
}

func (b *bench) monoChains(title string) {
	for _, shape := range []testprog.MonoShape{testprog.MonoLeaf, testprog.MonoSorting, testprog.MonoC} {
		result, met := b.asRootAndUser("./cli known.exe "+shape.Name+" 4000", func() (string, bool) {
			score := shape.Score(b.folded())
			right, skipped := shareOf(score.Right, score.All), shareOf(score.Skipped, score.All)
			if right < 99 {
				log.Printf("%s: the others are:\n%v", shape.Name, score.Others)
			}
			return fmt.Sprintf("%.2f%%, %.2f%%", right, skipped), right >= 99 && skipped < 0.5
		})
		row(title+", `"+shape.Name+"`: the whole chain, a caller skipped", result, "", "99%, under 0.5%", met)
	}
	result, met := b.asRootAndUser("./cli known.exe churn 8000", func() (string, bool) {
		named, unknown, stacks := testprog.ScoreMonoChurn(b.folded())
		wrong := shareOf(stacks.Count("*;..."), named+unknown)
		right := shareOf(named, named+unknown) - wrong
		return fmt.Sprintf("%.2f%%, %.2f%%", right, wrong), right >= 99 && wrong < 0.1
	})
	row(title+", while it frees dynamic methods: the whole chain, a wrong name", result, "", "99%, under 0.1%", met)
}

// monoCompiler has mcs compile many copies of a program, each in a namespace of its own.
func (b *bench) monoCompiler(title, mcs string) {
	b.Run(`mkdir -p -m 777 copies; for i in $(seq 1500); do sed "s/namespace Known/namespace Known$i/" mono/known.cs >copies/$i.cs; done`)
	result, met := b.asRootAndUser("./cli "+mcs+" -t:library -out:copies/all.dll copies/*.cs", func() (string, bool) {
		defer b.Run("rm copies/all.dll")
		stacks := b.folded()
		all := stacks.Count("*;...")
		share := shareOf(all-testprog.CountUnnamed(stacks), all)
		return fmt.Sprintf("%.2f%% of %d", share, all), share >= 99
	})
	row(title+", `mcs`: complete and named", result, "", "99%", met)
}
