//go:build linux && amd64

package e2e

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elfcore"
	"github.com/unspool/unspool/internal/testprog"
)

const (
	buildChain = "gcc -O2 -g chain.c -o chain;"
	perfRecord = `perf --buildid-dir "$PERF_BUILDID_DIR" record -q -e cpu-clock:u -F 999 -o perf.data `
	withStacks = perfRecord + "--call-graph dwarf "
)

// perfsCount asks perf how many samples a file has.
func (s scene) perfsCount(file string) int {
	s.t.Helper()
	found := regexp.MustCompile(`SAMPLE events: +(\d+)`).FindStringSubmatch(s.Run("perf report --stats -i " + file))
	count, _ := strconv.Atoi(found[1])
	return count
}

func TestEveryFormOfPerfData(t *testing.T) {
	for name, flags := range map[string]string{
		"file": "./chain", "pipe": "-o - ./chain >perf.data", "zstd": "-z -m 128K ./chain", "piped zstd": "-z -m 128K -o - ./chain >perf.data",
		"counts": "-e cpu-clock:uS --sample-cpu --data ./chain", "build ids in mappings": "--buildid-mmap ./chain",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, buildChain+withStacks+flags)
			for _, input := range []string{"perf.data", "- <perf.data", "- < <(cat perf.data)"} {
				s.folded(input).expectChain(inlinedChain)
			}
			// perf 6.1 cannot read all that it compresses.
			if r := s.report("perf.data"); name == "file" && r.Samples != s.perfsCount("perf.data") || !r.Finished || r.Event != "cpu-clock" || r.Kernel {
				t.Errorf("got %+v", r)
			}
		})
	}
}

func TestPerfDataOfARunningProcess(t *testing.T) {
	s := newScene(t, buildTour)
	_, pid, _ := s.start("./tour 50 stay")
	s.Run(fmt.Sprint(withStacks, "-p ", pid, " sleep 0.5"))
	s.folded("perf.data --process tour").expectChain(tourChain)
}

func TestPerfDataConvertsToAProfile(t *testing.T) {
	s := newScene(t, buildChain+withStacks+"./chain; unspool export perf.data --format unspool -o profile.unspool")
	want := s.folded("perf.data --from 20ms --no-inlines").String()
	s.Run("rm -r chain perf-cache")
	s.folded("").expectChain(inlinedChain)
	if got := s.folded("--from 20ms --no-inlines").String(); len(got) != len(want) {
		t.Errorf("the profile gives\n%s\nand perf.data gave\n%s", got, want)
	}
}

func TestPerfDataWithSeveralEvents(t *testing.T) {
	s := newScene(t, "gcc -O2 modes.c -o modes;"+withStacks+"-e page-faults/period=100/u ./modes faults")
	clock, faults := s.report("perf.data"), s.report("perf.data --event page-faults")
	expectText(t, strings.Join(clock.Notes, "\n"), "page-faults", "--event")
	if clock.Samples+faults.Samples != s.perfsCount("perf.data") || faults.Weight != 100*faults.Samples {
		t.Errorf("got %+v and %+v", clock, faults)
	}
	s.folded("perf.data --event page-faults").expectChain("START;main;touch_pages")
	expectText(t, s.finish(s.Command("unspool report perf.data --event cycles")).stderr, `no event "cycles"`, "cpu-clock:u")
}

func TestPerfDataWithCallChains(t *testing.T) {
	needRoot(t)
	s := newScene(t, "gcc -O0 -g modes.c -o modes; gcc -O0 -g chain.c -o chain; perf record -q -N -o perf.data -e cpu-clock -g sh -c './chain; ./modes kernel'")
	// Debian's libc has no frame pointers, so the chain ends there.
	s.folded("perf.data").expectChain("chain;[incomplete: frame pointers end];...;main;outer;middle_[i];inner;leaf_[i]")
	s.foldedWithKernel("perf.data").expect("...;vfs_read_[k];...", "modes;...;*read;entry_SYSCALL_64*_[k];...")
}

func TestPerfDataWithoutStacksIsFlat(t *testing.T) {
	s := newScene(t, buildChain+perfRecord+"./chain")
	expectText(t, s.Run("unspool report perf.data"), "leaf [inlined]", "--call-graph dwarf")
	expectText(t, s.finish(s.Command("unspool export perf.data --format folded")).stderr, "--call-graph dwarf")
	s.folded("perf.data").expectChain("chain;[incomplete: no stack recorded];inner;leaf_[i]")
}

func TestPerfDataUsesOnlyTheBinaryThatRan(t *testing.T) {
	for name, flags := range map[string]string{"with build ids": "./chain", "without": "-o - ./chain >perf.data"} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, buildChain+withStacks+flags+`
				mkdir -p "root$PWD"; mv chain "root$PWD"; sed s/leaf/impostor/ chain.c >other.c; gcc -O2 -g other.c -o chain`)
			if name == "with build ids" {
				s.folded("perf.data").expectChain(inlinedChain) // from perf's cache
			}
			s.Run("rm -rf perf-cache")
			s.folded("perf.data --sysroot root").expectChain(inlinedChain)
			text := s.Run("unspool report perf.data")
			if expectText(t, text, "chain+0x", "--sysroot"); strings.Contains(text, "impostor") {
				t.Errorf("another build was used:\n%s", text)
			}
		})
	}
}

func TestPerfDataOfABinaryThatChanged(t *testing.T) {
	const builds = buildChain + "sed s/leaf/impostor/ chain.c >other.c; gcc -O2 -g other.c -o other;"
	s := newScene(t, builds+withStacks+"sh -c './chain; rm chain; cp other chain; ./chain'")
	if stacks := s.folded("perf.data"); stacks.Count("...;impostor_[i]") < enough || stacks.Count("chain;[incomplete: binary not readable];chain+*") < enough {
		t.Errorf("the two builds were not told apart:\n%v", stacks)
	}
	s.Run(builds + withStacks + "-o - ./chain >piped; sleep 0.05; cp other chain")
	if stacks := s.folded("piped"); stacks.Count("...;chain+*") < enough {
		t.Errorf("the build that was copied over it was used:\n%v", stacks)
	}
}

func TestCutOrDamagedPerfData(t *testing.T) {
	for name, flags := range map[string]string{"file": "./chain", "piped zstd": "-z -m 128K -o - sh -c 'for i in 1 2 3 4 5 6; do ./chain; done' >perf.data"} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, buildChain+withStacks+flags)
			whole, all := s.Read("perf.data"), s.report("perf.data").Samples
			s.Write("cut", whole[:len(whole)*4/5|1])
			expectText(t, s.finish(s.Command("unspool report cut")).stderr, "cut short; using its first")
			s.folded("cut").expectChain(inlinedChain)
			if r := s.report("cut"); r.Finished || r.Samples >= all {
				t.Errorf("%d of %d samples; finished: %v", r.Samples, all, r.Finished)
			}

			random := rand.New(rand.NewPCG(1, 2))
			for range 40 {
				damaged := slices.Clone(whole[:len(whole)-random.IntN(2)*random.IntN(len(whole)-8)])
				for range 4 { // most of what matters is at the ends
					at := random.IntN(min(len(damaged)-8, 4000) + 1)
					damaged[[]int{7 + at, len(damaged) - 1 - at}[random.IntN(2)]] = byte(random.Uint32())
				}
				s.Write("damaged", damaged)
				if r := s.finish(s.Command("timeout 20 unspool report damaged")); r.status > 1 {
					t.Fatalf("status %d:\n%s", r.status, r.stderr)
				}
			}
		})
	}
}

// A perfWriter writes perf.data as another machine would. Debian has no perf that
// could record on a big-endian one.
type perfWriter struct {
	order binary.ByteOrder
	data  []byte
}

func (w *perfWriter) put(values ...any) *perfWriter {
	for _, value := range values {
		w.data, _ = binary.Append(w.data, w.order, value)
	}
	return w
}

func (w *perfWriter) record(kind uint32, misc uint16, values ...any) {
	body := (&perfWriter{order: w.order}).put(values...).data
	w.put(kind, misc, uint16(8+len(body)), body)
}

// perfDataOf makes a pipe-mode file of a core's first thread, sampled again and again.
func perfDataOf(core *elfcore.Core, program *image.Image) []byte {
	a, thread := core.Arch, &core.Threads[0]
	w := &perfWriter{order: binary.LittleEndian}
	// exclude_kernel, and comm_exec
	flags := uint64(1<<5 | 1<<24)
	if a.BigEndian {
		w.order, flags = binary.BigEndian, bits.Reverse64(flags)
	}
	pc := thread.PC &^ a.ThumbBit
	mask, registers := uint64(0x1ffffffff), append(slices.Clone(thread.Regs.Values[:32]), pc)
	switch a.Family {
	case arch.FamilyARM:
		mask, registers = 0xffff, append(registers[:15], pc)
	case arch.FamilyMIPS64:
		mask, registers = 0xf3ffffff, slices.Concat([]uint64{pc}, registers[1:26], registers[28:32])
	}
	const ipTIDRegsStack, inUser, isExec = 1<<0 | 1<<1 | 1<<12 | 1<<13, 2, 1 << 13
	name := func(text string) []byte { return append([]byte(text), make([]byte, 8-len(text)%8)...) }
	w.put(uint64(0x32454c4946524550), uint64(16))
	w.record(64, 0, uint32(1), uint32(96), []uint64{0, 1000000, ipTIDRegsStack, 0, flags, 0, 0, 0, 0, mask, 0})
	w.record(3, isExec, uint32(7), uint32(7), name("crash"))
	for _, s := range program.Layout().Segments {
		if s.Executable {
			w.record(1, inUser, uint32(7), uint32(7), uint64(s.Start), uint64(s.End-s.Start), uint64(s.Offset), name("/crash"))
		}
	}
	sp := thread.Regs.Values[a.SP]
	window, _ := core.Window(sp)
	stack := window.Bytes[sp-window.Addr:]
	size := uint64(min(len(stack), 32<<10) &^ 7)
	for range enough {
		w.record(9, inUser, pc, uint32(7), uint32(7), uint64(a.WordSize/4), registers, size, stack[:size], size)
	}
	return w.data
}

func TestPerfDataOfEitherByteOrderAndWordSize(t *testing.T) {
	for _, target := range testprog.Targets[1:] {
		t.Run(target.Name, func(t *testing.T) {
			s := newScene(t, target.GCC()+" -O2 -g -w -static -pthread crash.c -o crash")
			s.dump(target, "./crash")
			core, err := elfcore.Parse(s.Read("dumped"))
			if err != nil {
				t.Fatal(err)
			}
			program, err := image.Open(s.File("crash"))
			if err != nil {
				t.Fatal(err)
			}
			defer program.Close()
			s.Write("perf.data", perfDataOf(core, program))
			s.folded("perf.data --sysroot .").expectChain("crash" + strings.TrimPrefix(toCrash, "root"))
			if r := s.report("perf.data"); r.Kernel || r.Weight != enough*1000000 {
				t.Errorf("got %+v", r)
			}
		})
	}
}
