//go:build linux && amd64

package image_test

import (
	"bytes"
	"debug/elf"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/rootfs"
	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/unwind"
)

// answers holds what an Image says about some addresses.
type answers struct {
	rules   []unwind.Rule
	symbols []image.Symbol
	frames  []image.Frame
}

func ask(im *image.Image, addrs []image.Addr) (a answers) {
	defer im.Close()
	im.Prepare(addrs)
	for _, addr := range addrs {
		symbol, _ := im.Symbol(addr)
		a.rules, a.symbols, a.frames = append(a.rules, *im.Rule(unwind.PC{Addr: uint64(addr)})), append(a.symbols, symbol), im.Frames(a.frames, addr)
	}
	return a
}

func TestDamageStaysInTheTablesThatHaveIt(t *testing.T) {
	d := testprog.NewDir(t)
	t.Setenv("UNSPOOL_CACHE_DIR", d.File("cache"))
	t.Setenv("DEBUGINFOD_URLS", "")
	random := rand.New(rand.NewPCG(1, 1))
	for _, build := range []string{
		"g++ -O2 -gdwarf-5 templates.cc -o program",
		"gcc -O2 -gdwarf-3 -fno-asynchronous-unwind-tables pieces.c twin.c -o program",
		"clang-19 -O2 -g -gz pieces.c twin.c -o program",
		"go build -ldflags=-s -o program gochain/main.go",
	} {
		d.Run(build)
		whole := d.Read("program")
		f, err := elf.NewFile(bytes.NewReader(whole))
		if err != nil {
			t.Fatal(err)
		}
		text := f.Section(".text")
		var addrs []image.Addr
		for range 40 {
			addrs = append(addrs, image.Addr(text.Addr+random.Uint64N(text.Size)))
		}
		load := func(data []byte) (answers, bool) {
			im, err := new(image.Loader).FromMemory(d.File("program"), data, 0, rootfs.Host{})
			if err != nil {
				return answers{}, false
			}
			return ask(im, addrs), true
		}
		want, _ := load(whole)

		headers := []*elf.Section{
			{SectionHeader: elf.SectionHeader{Name: "program headers", FileSize: 800}},
			{SectionHeader: elf.SectionHeader{Name: "section headers", Offset: uint64(len(whole) - 2000), FileSize: 2000}},
		}
		for _, s := range append(headers, f.Sections...) {
			for round := 0; round < 60 && s.FileSize > 0 && s.Type != elf.SHT_NOBITS; round++ {
				data := bytes.Clone(whole)
				for range 1 + random.IntN(12) {
					// Headers matter most, so favour the start.
					at := random.Uint64N(1 + random.Uint64N(s.FileSize)>>random.UintN(12))
					data[s.Offset+at] = []byte{0, 0xff, 0x80, byte(random.Uint32())}[random.IntN(4)]
				}
				got, opened := load(data)
				namesOnly := strings.HasPrefix(s.Name, ".debug_") && s.Name != ".debug_frame"
				if namesOnly && (!opened || !slices.Equal(got.rules, want.rules) || !slices.Equal(got.symbols, want.symbols)) {
					t.Fatalf("%s: damage in %s changed the rules or the symbols", build, s.Name)
				}
			}
		}
	}
}

func TestAFileThatShrinksIsAProblemAndNoCrash(t *testing.T) {
	d := testprog.NewDir(t)
	d.Run("gcc -O2 -g chain.c -o chain")
	im, err := image.Open(d.File("chain"))
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(d.File("chain"), 0); err != nil {
		t.Fatal(err)
	}
	got := ask(im, []image.Addr{0x1040, 0x1100})
	if got.rules[0].End != unwind.NoBinary || len(got.frames) != 0 || len(im.Problems()) == 0 {
		t.Errorf("got %+v and %v", got, im.Problems())
	}
}

func TestAProgramWithoutSectionHeadersIsStillWalked(t *testing.T) {
	d := testprog.NewDir(t)
	d.Run("gcc -O2 -rdynamic chain.c -o whole; head -c -100 whole >cut")
	f, err := elf.Open(d.File("whole"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	im, err := image.Open(d.File("cut"))
	if err != nil {
		t.Fatal(err)
	}
	if got := ask(im, []image.Addr{image.Addr(f.Entry + 8)}); got.rules[0].End != unwind.Root || got.symbols[0].Name != "_start" {
		t.Errorf("got %+v", got)
	}
}
