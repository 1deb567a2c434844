//go:build linux

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

func (b *bench) node() {
	b.Run(testprog.BuildNode("gcc") + "ln -sf " + testprog.Node("24") + " js")
	b.nodeChains()
	b.nodeChurn()
	b.nodeSlowdown()
	b.timeToReport()
	b.typeScript()
}

func shareOf(part, all int) float64 { return 100 * float64(part) / float64(max(1, all)) }

// asRootAndUser returns what measure says of a recording by each, and whether both met it.
func (b *bench) asRootAndUser(command string, measure func() (string, bool)) (string, bool) {
	var results []string
	met := true
	for _, u := range users[:2] {
		b.recordAs(u.prefix, command)
		result, ok := measure()
		results, met = append(results, u.name+" "+result), met && ok
	}
	return strings.Join(results, "; "), met
}

func (b *bench) nodeChains() {
	for _, shape := range []testprog.Shape{testprog.Inlined, testprog.Sorting, testprog.Powers, testprog.Deoptimized} {
		target := "99%, under 0.5%"
		if shape == testprog.Inlined {
			target += ", 95%"
		}
		result, met := b.asRootAndUser("./js known.js "+shape.Name+" 10000", func() (string, bool) {
			score := shape.Score(b.folded())
			right, skipped, atEnd := shareOf(score.Right, score.All), shareOf(score.Skipped, score.All), shareOf(score.AtEnd, score.All)
			if right < 99 {
				log.Printf("%s: the others are:\n%v", shape.Name, score.Others)
			}
			text := fmt.Sprintf("%.2f%%, %.2f%%", right, skipped)
			if shape == testprog.Inlined {
				text += fmt.Sprintf(", %.1f%% in the leaf", atEnd)
			}
			return text, right >= 99 && skipped < 0.5 && (shape != testprog.Inlined || atEnd >= 95)
		})
		row("Node, `"+shape.Name+"`: the whole chain, a caller skipped", result, "", target, met)
	}
}

func (b *bench) nodeChurn() {
	for _, name := range slices.Sorted(maps.Keys(testprog.Churns)) {
		result, met := b.asRootAndUser("./js "+testprog.Churns[name]+" 15000", func() (string, bool) {
			named, unknown, stacks := testprog.ScoreChurn(b.folded())
			wrong := shareOf(stacks.Count("*;..."), named+unknown)
			return fmt.Sprintf("%.2f%% (%.2f%% unknown)", wrong, shareOf(unknown, named+unknown)), wrong < 0.1
		})
		row("Node, a wrong name while it collects "+name, result, "", "under 0.1%", met)
	}
}

func (b *bench) nodeSlowdown() {
	const record = "./unspool record -e cpu-clock -- ./js gaps.js"
	b.Run("gcc -O2 -shared -fPIC -DADDON gaps.c -o gaps.node")
	_, lost := b.gaps("./js gaps.js", record, asNobody+record)
	root, user := lost[1]-lost[0], lost[2]-lost[0]
	row("Node, time taken from the target", fmt.Sprintf("root %.1f%%; user %.1f%%", root, user), "", "3%", max(root, user) <= 3)
}

func (b *bench) timeToReport() {
	const target = "sh -c './js %s known.js qsort 5000; date +%%s%%N >exited' 2>/dev/null"
	sinceExit := func(script string) float64 {
		var runs [3]float64
		for i := range runs {
			b.Run("rm -f jit* ./*.log;" + script + " >/dev/null 2>&1")
			var exited int64
			_, err := fmt.Sscan(string(b.Read("exited")), &exited)
			b.check(err)
			runs[i] = time.Since(time.Unix(0, exited)).Seconds()
		}
		slices.Sort(runs[:])
		return runs[1]
	}
	ours := sinceExit("./unspool record -e cpu-clock -- " + fmt.Sprintf(target, "") + "; ./unspool report")
	peer := sinceExit("perf record -q -k mono -e cpu-clock -F 999 -g -o node.data -- " + fmt.Sprintf(target, "--perf-prof --interpreted-frames-native-stack") +
		"; perf inject --jit -i node.data -o injected.data; perf report --stdio -i injected.data")
	row("Node, from the target's exit to the report", fmt.Sprintf("%.3f s (%.0fx)", ours, peer/ours), fmt.Sprintf("`perf inject --jit` and `perf report`: %.1f s", peer), "5x", peer >= 5*ours)
}

// A declaration is how both profilers can name a function.
type declaration struct {
	name, file string
	line       int
}

// typeScript has the compiler compile itself. For the comparison both profilers watch
// the same run.
func (b *bench) typeScript() {
	b.Run("cp -rL " + testprog.Package("amd64/usr/share/nodejs/typescript") + " ts; cp ts/lib/tsc.js input.js; mkdir -m 777 out")
	const compile = " ts/lib/tsc.js --allowJs --target es2020 --outFile out/input.js input.js"
	result, met := b.asRootAndUser("./js"+compile, func() (string, bool) {
		defer b.Run("rm out/*")
		stacks := b.folded()
		all := stacks.Count("*;...")
		share := shareOf(all-testprog.CountUnnamed(stacks), all)
		return fmt.Sprintf("%.2f%%", share), share >= 99
	})
	row("The TypeScript compiler: complete and named", result, "", "99%", met)

	result, met = b.asRootAndUser("./js --cpu-prof --cpu-prof-dir out --cpu-prof-name own.json"+compile, func() (string, bool) {
		defer b.Run("rm out/*")
		theirs := b.cpuProfShares("out/own.json")
		top := slices.SortedFunc(maps.Keys(theirs), func(x, y declaration) int { return cmp.Compare(theirs[y], theirs[x]) })
		worst := func(ours map[declaration]float64) (points float64) {
			for _, d := range top[:10] {
				points = max(points, math.Abs(ours[d]-theirs[d]))
			}
			return points
		}
		elapsed := worst(b.totalShares(true))
		return fmt.Sprintf("%.1f (%.1f by CPU time)", elapsed, worst(b.totalShares(false))), elapsed <= 3
	})
	row("the same: points between its ten costliest functions and `--cpu-prof`'s", result, "", "3", met)
}

// totalShares are of the samples in the compiler, without those that V8's profiler
// gives no stack: in the collector, and in writing its own file. Of any other it keeps
// only the deepest frames. It weighs a sample by the time since the last, waits for a
// core included, as elapsed does.
func (b *bench) totalShares(elapsed bool) map[declaration]float64 {
	const deepest = 255
	unseen := regexp.MustCompile("Heap::CollectGarbage|node::profiler::")
	p, err := profile.Open(b.File(defaultProfile))
	b.check(err)
	shares, names := shareCounter{}, p.Names()
	last := map[profile.ThreadID]time.Duration{}
	for i := range p.Samples {
		if s := &p.Samples[i]; elapsed {
			s.Weight, last[s.Thread] = uint64(max(0, s.Time-cmp.Or(last[s.Thread], s.Time))), s.Time
		}
	}
	for _, t := range p.Tally(profile.Filter{}) {
		var stack []declaration
		hidden, depth := t.Stop != unwind.Root, 0
		for s := t.Stack; s != 0 && depth < deepest; s = p.Stacks[s].Parent {
			location := &p.Locations[p.Stacks[s].Location]
			if p.Modules[location.Module].Kind == profile.Managed {
				depth++
			}
			for _, frame := range location.Frames {
				f := &p.Functions[frame.Function]
				hidden = hidden || unseen.MatchString(names[frame.Function])
				stack = append(stack, declaration{f.Symbol, f.File, f.Line})
			}
		}
		if !hidden {
			shares.add(stack, float64(t.Weight))
		}
	}
	return shares.percentages()
}

func (b *bench) cpuProfShares(file string) map[declaration]float64 {
	var p struct {
		Nodes []struct {
			ID        int
			Children  []int
			CallFrame struct {
				FunctionName, URL string
				LineNumber        int
			}
		}
		Samples    []int
		TimeDeltas []float64
	}
	b.check(json.Unmarshal(b.Read(file), &p))
	parents, declarations, weights := map[int]int{}, map[int]declaration{}, map[int]float64{}
	for _, n := range p.Nodes {
		declarations[n.ID] = declaration{n.CallFrame.FunctionName, n.CallFrame.URL, n.CallFrame.LineNumber + 1}
		for _, child := range n.Children {
			parents[child] = n.ID
		}
	}
	for i, id := range p.Samples {
		weights[id] += p.TimeDeltas[i]
	}
	shares := shareCounter{}
	for id, weight := range weights {
		var stack []declaration
		for ; id != 0; id = parents[id] {
			stack = append(stack, declarations[id])
		}
		shares.add(stack, weight)
	}
	return shares.percentages()
}

// A shareCounter has the weight of the compiler's functions, and under the zero key of all.
type shareCounter map[declaration]float64

func (c shareCounter) add(stack []declaration, weight float64) {
	seen := map[declaration]bool{}
	for _, d := range stack {
		if d.file = path.Base(d.file); d.file == "tsc.js" && d.name != "" && !strings.HasPrefix(d.name, "(") {
			seen[d], seen[declaration{}] = true, true
		}
	}
	for d := range seen {
		c[d] += weight
	}
}

func (c shareCounter) percentages() map[declaration]float64 {
	all := c[declaration{}]
	delete(c, declaration{})
	for d := range c {
		c[d] *= 100 / all
	}
	return c
}
