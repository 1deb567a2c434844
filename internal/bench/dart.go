//go:build linux

package main

import (
	"fmt"
	"log"

	"github.com/unspool/unspool/internal/testprog"
)

func (b *bench) dart() {
	b.Run(testprog.BuildDart() + testprog.BuildDartGuests() + "gcc -O2 -shared -fPIC -DADDON gaps.c -o gaps.so; sed s/ROUNDS/8000/ work.scss >big.scss")
	for _, mode := range testprog.DartModes {
		b.Run(mode.Build("known"))
		b.dartChains(mode)
	}

	result, met := b.asRootAndUser(testprog.DartJIT.Command("churn")+"6000", func() (string, bool) {
		named, unknown, stacks := testprog.ScoreDartChurn(b.folded())
		wrong := shareOf(stacks.Count("*;..."), named+unknown)
		return fmt.Sprintf("%.2f%% (%.2f%% unknown) of %d", wrong, shareOf(unknown, named+unknown), named+unknown), wrong < 0.1
	})
	row("Dart jit, a wrong name while it frees code", result, "", "under 0.1%", met)

	result, met = b.asRootAndUser(testprog.Sass("x64")+"big.scss >/dev/null", func() (string, bool) {
		stacks := testprog.AsFromNode(b.folded())
		share := 100 - shareOf(testprog.CountUnnamed(stacks)+stacks.Count("...;sass.snapshot+*;..."), stacks.Count("*;..."))
		return fmt.Sprintf("%.2f%%", share), share >= 99
	})
	row("Dart Sass: complete, with all Dart frames named", result, "", "99%", met)

	for _, mode := range []testprog.DartMode{testprog.DartJIT, testprog.DartExe} {
		b.Run(mode.Build("gaps"))
		record := "./unspool record -e cpu-clock -- " + mode.Command("gaps")
		_, lost := b.gaps(mode.Command("gaps"), record, asNobody+record)
		root, user := lost[1]-lost[0], lost[2]-lost[0]
		row("Dart "+mode.Name+", time taken from the target", fmt.Sprintf("root %.1f%%; user %.1f%%", root, user), "", "3%", max(root, user) <= 3)
	}
}

// dartChains gives the worst of all shapes, as root and as a user.
func (b *bench) dartChains(mode testprog.DartMode) {
	right, skipped, inlined := 100.0, 0.0, 100.0
	for _, shape := range testprog.DartShapes {
		for _, u := range users[:2] {
			flag := ""
			if shape == testprog.DartInlined && mode == testprog.DartJIT {
				flag = "--dart-inlines"
			}
			b.Run(fmt.Sprintf("%s./unspool record -e cpu-clock %s -- %s%s 2500 2>/dev/null", u.prefix, flag, mode.Command("known"), shape.Name))
			stacks := testprog.AsFromNode(b.folded())
			score := shape.Score(stacks)
			if right, skipped = min(right, shareOf(score.Right, score.All)), max(skipped, shareOf(score.Skipped, score.All)); shareOf(score.Right, score.All) < 99 {
				log.Printf("%s, %s, %s: the others are:\n%v", mode.Name, shape.Name, u.name, score.Others)
			}
			if shape == testprog.DartInlined {
				inlined = min(inlined, shareOf(stacks.Count("...;sums;element*;leaf;..."), stacks.Count("...;sums;...;leaf;...")))
			}
		}
	}
	row("Dart "+mode.Name+": the whole chain, a caller skipped, an inlined function shown", fmt.Sprintf("%.2f%%, %.2f%%, %.1f%%", right, skipped, inlined),
		"", "99%, under 0.5%, 90%", right >= 99 && skipped < 0.5 && inlined >= 90)
}
