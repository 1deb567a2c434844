package profile_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/klauspost/compress/zstd"

	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// generate writes a seeded profile that uses every kind of record, and returns
// what a reader must find. It calls flushed after each flush.
func generate(t *testing.T, out io.Writer, seed uint64, flushed func(samples int)) *profile.Profile {
	random := rand.New(rand.NewPCG(seed, 0))
	p := &profile.Profile{
		Header:    profile.Header{Command: []string{"run", "", "\xff\n"}, Start: time.Unix(1e9, 5), Arch: "x86-64", Event: "cycles", Unit: profile.Cycles, Rate: 999, Kernel: true, Sampler: "bpf"},
		Progress:  profile.Progress{Duration: time.Hour, Lost: 3},
		Notes:     []string{"a note"},
		Modules:   []profile.Module{{}, {Path: "/lib/a.so", BuildID: "abcd"}, {Path: "[kernel]", Kind: profile.Kernel}},
		Functions: []profile.Function{{}}, Code: []profile.Code{{}}, Locations: []profile.Location{{}}, Stacks: []profile.Stack{{}},
		Processes: []profile.Process{{}, {PID: 7, Name: "run"}},
		Threads:   []profile.Thread{{}, {Process: 1, TID: 7, Name: "run"}, {Process: 1, TID: 8, Name: "worker"}},
		Mappings:  []profile.Mapping{{}, {Process: 1, Module: 1, Start: 1 << 46, End: 1<<46 + 4096, Bias: 1 << 63, Since: 1, Until: 9}},
	}
	w, err := profile.NewWriter(out, p.Header)
	if err != nil {
		t.Fatal(err)
	}
	w.AddModule(p.Modules[1])
	w.AddModule(p.Modules[2])
	w.AddProcess(p.Processes[1])
	w.AddThread(p.Threads[1])
	w.RenameThread(w.AddThread(profile.Thread{Process: 1, TID: 8}), "worker")
	w.EndMapping(w.AddMapping(p.Mappings[1]), 9)
	w.AddNote(p.Notes[0])

	const functions = 5
	for i := range uint64(functions) {
		f := profile.Function{Symbol: "f" + strconv.FormatUint(i, 10), Module: 1, File: "a.c", Line: int(i)}
		id := w.AddFunction(profile.Function{Module: f.Module, File: f.File, Line: f.Line})
		w.SetSymbol(id, f.Symbol)
		c := profile.Code{Function: id, Symbol: f.Symbol + ".cold", Start: 16 * i, End: 16*i + 2, Bytes: []byte{0x90, byte(i)}}
		w.SetBytes(w.AddCode(c), c.Bytes)
		p.Functions, p.Code = append(p.Functions, f), append(p.Code, c)
	}
	for range 12 {
		loc := profile.Location{Module: 1, PC: unwind.PC{Addr: random.Uint64(), Returning: random.IntN(2) == 0}, Method: unwind.ByCFI}
		for range 1 + random.IntN(3) {
			loc.Frames = append(loc.Frames, profile.Frame{Function: 1 + below(random, profile.FunctionID(functions)), File: "a.h", Line: random.IntN(1000)})
		}
		loc.Code = profile.CodeID(loc.Frames[len(loc.Frames)-1].Function)
		w.SetFrames(w.AddLocation(loc), loc.Code, loc.Frames)
		p.Locations = append(p.Locations, loc)
	}
	for range 60 {
		stack := profile.Stack{Parent: below(random, profile.StackID(len(p.Stacks))), Location: 1 + below(random, profile.LocationID(12))}
		w.AddStack(stack)
		p.Stacks = append(p.Stacks, stack)
		s := profile.Sample{
			Time: below(random, time.Minute), Weight: 1 + random.Uint64N(1e6), Thread: 1 + below(random, profile.ThreadID(2)),
			Stack: 1 + below(random, profile.StackID(len(p.Stacks)-1)), Stop: unwind.Root + below(random, unwind.Stop(2)),
		}
		w.AddSample(s)
		if p.Samples = append(p.Samples, s); random.IntN(15) == 0 && w.Flush() == nil {
			flushed(len(p.Samples))
		}
	}
	w.SetProgress(p.Progress)
	if _, _, err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return p
}

func below[T ~uint8 | ~uint32 | ~int64](random *rand.Rand, n T) T { return T(random.Int64N(int64(n))) }

func ignore(int) {}

func expectProfile(t *testing.T, got, want *profile.Profile) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(profile.Function{}, "Pieces")); diff != "" {
		t.Fatalf("(-written +read):\n%s", diff)
	}
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	for seed := range uint64(30) {
		var file bytes.Buffer
		want := generate(t, &file, seed, ignore)
		got, err := profile.Read(&file)
		if err != nil {
			t.Fatal(err)
		}
		expectProfile(t, got, want)
	}
}

// Each file is what generate wrote for seed 1 in its format. They must never change.
func TestEveryFormatStillOpens(t *testing.T) {
	for version := 1; version <= profile.Version; version++ {
		got, err := profile.Open("testdata/format" + strconv.Itoa(version) + ".unspool")
		if err != nil {
			t.Fatal(err)
		}
		want := generate(t, io.Discard, 1, ignore)
		if version == 1 {
			want.Sampler = ""
		}
		expectProfile(t, got, want)
	}
}

func TestAFileCutAnywhereHasAllThatWasFlushed(t *testing.T) {
	var file bytes.Buffer
	samplesAt := map[int]int{}
	want := generate(t, &file, 1, func(samples int) { samplesAt[file.Len()] = samples })
	flushed := 0
	for size := range file.Len() {
		flushed = max(flushed, samplesAt[size])
		got, err := profile.Read(bytes.NewReader(file.Bytes()[:size]))
		if err != nil && flushed == 0 {
			continue
		}
		if err != nil || got.Unfinished == nil || !slices.Equal(got.Samples, want.Samples[:flushed]) {
			t.Fatalf("cut at %d, after %d samples: %v", size, flushed, err)
		}
	}
	if flushed == 0 {
		t.Error("nothing was flushed")
	}
}

func TestDamageGivesAProfileThatIsSafeToUse(t *testing.T) {
	var file bytes.Buffer
	generate(t, &file, 1, ignore)
	packer, _ := zstd.NewWriter(nil)
	unpacker, _ := zstd.NewReader(nil)
	defer unpacker.Close()
	preamble := file.Next(12)
	var records []byte
	for file.Len() > 0 {
		records, _ = unpacker.DecodeAll(file.Next(int(binary.LittleEndian.Uint32(file.Next(4)))), records)
	}

	// The damage goes under the checksum, which would otherwise catch it all.
	random, noticed := rand.New(rand.NewPCG(1, 1)), 0
	for range 3000 {
		damaged := bytes.Clone(records)
		damaged[random.IntN(len(damaged))] = byte(random.Uint32() >> random.UintN(32))
		block := packer.EncodeAll(damaged, nil)
		p, err := profile.Read(bytes.NewReader(slices.Concat(preamble, binary.LittleEndian.AppendUint32(nil, uint32(len(block))), block)))
		if err != nil {
			continue
		}
		if p.Unfinished != nil {
			noticed++
		}
		tree := p.CallTree(p.Tally(profile.Filter{}))
		tree.Callers(1).Functions()
		if total := tree.Nodes[0].Total.Samples; total != uint64(len(p.Samples)) {
			t.Fatalf("the tree has %d of %d samples", total, len(p.Samples))
		}
	}
	if noticed == 0 {
		t.Error("no damage was noticed")
	}
}

func functionsOf(p *profile.Profile, s profile.Sample) (innermostFirst []profile.FunctionID) {
	for id := s.Stack; id != 0; id = p.Stacks[id].Parent {
		for _, frame := range p.Locations[p.Stacks[id].Location].Frames {
			innermostFirst = append(innermostFirst, frame.Function)
		}
	}
	return innermostFirst
}

func TestCostsAreThoseOfCountingEachSample(t *testing.T) {
	for seed := range uint64(100) {
		p := generate(t, io.Discard, seed, ignore)
		filter := profile.Filter{Threads: []string{"worker"}, From: 10 * time.Second}
		tree := p.CallTree(p.Tally(filter))
		costs := tree.Functions()
		if len(costs) == 0 {
			t.Fatal("no function has a cost")
		}
		for _, got := range costs {
			var self, total profile.Cost
			callers := map[profile.FunctionID]profile.Cost{}
			for _, s := range p.Samples {
				stack, cost := functionsOf(p, s), profile.Cost{Samples: 1, Weight: s.Weight}
				at := slices.Index(stack, got.Function)
				if s.Thread != 2 || s.Time < filter.From || at < 0 {
					continue
				}
				if total.Add(cost); at == 0 {
					self.Add(cost)
				}
				if at+1 < len(stack) {
					cost.Add(callers[stack[at+1]])
					callers[stack[at+1]] = cost
				}
			}
			if got.Self != self || got.Total != total {
				t.Fatalf("seed %d: got %+v, want %v and %v", seed, got, self, total)
			}

			inverted, gotCallers := tree.Callers(got.Function), map[profile.FunctionID]profile.Cost{}
			for _, id := range inverted.Children(inverted.Children(0)[0]) {
				if node := inverted.Nodes[id]; node.Function != 0 {
					gotCallers[node.Function] = node.Total
				}
			}
			if diff := cmp.Diff(callers, gotCallers); diff != "" || inverted.Nodes[0].Total != total {
				t.Fatalf("seed %d: the callers of %d differ:\n%s", seed, got.Function, diff)
			}
		}
	}
}
