//go:build linux

package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"
)

func (b *bench) perfData() {
	const (
		record = "perf record -q -N -e cpu-clock:u -m 8M --call-graph dwarf,32768 "
		export = "./unspool export --format folded "
	)
	b.Run(record + "-F 999 -o python.data " + interpret)
	cold := b.timed("rm -rf cache", export+"python.data")
	warm := b.timed("", export+"python.data")
	samply := b.timed("", "samply import --save-only -o samply.json.gz python.data")
	start := time.Now()
	b.Run("perf script --inline -i python.data >/dev/null")
	script := time.Since(start).Seconds()
	row(fmt.Sprintf("perf.data of CPython (%.0f MB) to folded stacks, with inlines", b.megabytes("python.data")), fmt.Sprintf("%.3f s; %.3f s cold", warm.wall, cold.wall),
		fmt.Sprintf("`samply import`: %.2f s (%.1fx); `perf script --inline`: %.1f s (%.0fx)", samply.wall, samply.wall/warm.wall, script, script/warm.wall),
		"2x, 20x", samply.wall >= 2*warm.wall && script >= 20*warm.wall)

	b.Run(record + "-F 9999 -o large.data " + interpret + ";" + record + "-F 9999 -z -o packed.data " + interpret)
	small, large, packed := b.largestHeap(export+"python.data"), b.largestHeap(export+"large.data"), b.largestHeap(export+"packed.data")
	row(fmt.Sprintf("its largest heap; the same for %.1f GB, and for that much compressed", b.megabytes("large.data")/1000),
		fmt.Sprintf("%d, %d and %d MB", small, large, packed), "", "100 MB", max(small, large, packed) <= 100)
	b.Run("rm python.data large.data packed.data")
}

func (b *bench) megabytes(file string) float64 {
	info, err := os.Stat(b.File(file))
	b.check(err)
	return float64(info.Size()) / 1e6
}

// largestHeap returns the highest goal of Go's collector, which the heap stays under.
func (b *bench) largestHeap(command string) (megabytes int) {
	trace := b.Run("GODEBUG=gctrace=1 " + command + " 2>&1 >/dev/null")
	for _, found := range regexp.MustCompile(`->(\d+) MB, (\d+) MB goal`).FindAllStringSubmatch(trace, -1) {
		alive, _ := strconv.Atoi(found[1])
		goal, _ := strconv.Atoi(found[2])
		megabytes = max(megabytes, 2*alive, goal)
	}
	return megabytes
}
