//go:build linux

package main

import (
	"fmt"
	"log"
	"math"
	"slices"
	"strings"

	"github.com/unspool/unspool/internal/testprog"
)

const asNobody = "setpriv --reuid 65534 --regid 65534 --clear-groups env UNSPOOL_CACHE_DIR=$PWD/nobody "

// users record with the default flags, and get the bpf, perf and ptrace samplers.
var users = []struct {
	name, prefix string
	target       float64
}{{"root", "", 99.9}, {"user", asNobody, 99}, {"perf denied", asNobody + "./deny ", 99}}

func (b *bench) recordAs(prefix, command string) {
	b.Run(prefix + "./unspool record -e cpu-clock -- " + command + " 2>/dev/null")
}

func (b *bench) folded() testprog.Stacks {
	stacks, err := testprog.ParseFolded(b.Run("./unspool export --format folded"))
	b.check(err)
	return stacks
}

func (b *bench) sample() {
	b.Run("gcc deny.c -o deny; for p in gaps split crowd; do gcc -O2 -pthread $p.c -o $p; done")
	b.knownChains()
	b.timeTaken()
	b.threadShares()
	b.crowds()
}

func (b *bench) knownChains() {
	for _, w := range []testprog.Workload{testprog.Clang, testprog.OneMegabyte, testprog.Musl, testprog.GoAndC, testprog.GoSwitches} {
		b.Run(w.Build)
		var shares []string
		met := true
		for _, u := range users {
			b.recordAs(u.prefix, strings.ReplaceAll(w.Command, "UNITS", "5000"))
			score := w.Score(b.folded())
			if len(score.Wrong) > 0 {
				log.Printf("%s, %s: wrong stacks:\n%v", w.Name, u.name, score.Wrong)
			}
			share := 100 * float64(score.Right) / float64(score.All)
			shares, met = append(shares, fmt.Sprintf("%s %.2f%%", u.name, math.Floor(100*share)/100)), met && share >= u.target
		}
		row("The known chain in "+w.Name, strings.Join(shares, ", "), "", "99.9%, 99%, 99%", met)
	}
}

// gaps returns the medians of what gaps.c prints, for each command. They take turns.
func (b *bench) gaps(commands ...string) (microseconds, percent []float64) {
	const rounds = 7
	all := make([][2][rounds]float64, len(commands))
	for round := range rounds {
		for i, command := range commands {
			_, err := fmt.Sscan(b.Run(command+" 2>/dev/null"), &all[i][0][round], &all[i][1][round])
			b.check(err)
		}
	}
	for _, results := range all {
		slices.Sort(results[0][:])
		slices.Sort(results[1][:])
		microseconds, percent = append(microseconds, results[0][rounds/2]), append(percent, results[1][rounds/2])
	}
	return microseconds, percent
}

func (b *bench) timeTaken() {
	const record, gaps = "./unspool record -e cpu-clock --sampler ", " ./gaps 1000 999"
	gap, lost := b.gaps(gaps+" timer", record+"bpf"+gaps, asNobody+record+"perf"+gaps, "./gaps 1000 249", asNobody+record+"ptrace ./gaps 1000 249",
		"perf record -q -N -B -e cpu-clock:u -F 999 -m 4M --call-graph dwarf,65528 -o /dev/null"+gaps)
	for i, name := range []string{"bpf", "perf"} {
		row("Time that a sample takes from the target, 24 KB stack: "+name, fmt.Sprintf("%.1f µs (%.2fx)", gap[i+1], gap[i+1]/gap[0]),
			fmt.Sprintf("a bare timer: %.1f µs; perf with 64 KB: %.1f µs", gap[0], gap[5]), "1.3x", gap[i+1] <= 1.3*gap[0])
	}
	row("the same: ptrace at 249 Hz", fmt.Sprintf("%.0f µs, %.1f%% of its time", gap[4], lost[4]-lost[3]), "", "3%", lost[4]-lost[3] < 3)
}

func (b *bench) threadShares() {
	for _, c := range []struct{ name, prefix, deep string }{
		{"bpf", users[0].prefix, ""}, {"perf", users[1].prefix, ""}, {"ptrace", users[2].prefix, ""}, {"perf, and then ptrace", users[1].prefix, " deep"},
	} {
		b.recordAs(c.prefix, "./split 8000"+c.deep)
		stacks, met := b.folded(), true
		var shares []string
		for i, function := range []string{"seventy", "twenty", "ten"} {
			share := 100 * float64(stacks.Count("...;"+function+";...")) / float64(stacks.Count("*;..."))
			shares, met = append(shares, fmt.Sprintf("%.1f", share)), met && math.Abs(share-[]float64{70, 20, 10}[i]) <= 2
		}
		row("Threads that use 70, 20 and 10%: "+c.name, strings.Join(shares, ", "), "", "within 2", met)
	}
}

func (b *bench) crowds() {
	for _, c := range []struct{ name, command string }{
		{"500 busy threads", "./crowd 500 20"},
		{"1,000 short processes", "bash -c 'for i in {1..1000}; do ls /usr >/dev/null; done'"},
	} {
		var results []string
		met := true
		for _, u := range users {
			b.recordAs(u.prefix, c.command)
			r := b.readProfile(defaultProfile)
			results, met = append(results, fmt.Sprintf("%s %d of %d", r.Sampler, r.Lost, r.Samples)), met && r.Lost == 0
		}
		row("Samples lost with "+c.name, strings.Join(results, ", "), "", "none", met)
	}
}
