//go:build linux && amd64

package image_test

import (
	"debug/elf"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/unwind"
)

const loadedAt = 0x10000

// load gives .text an address, as a JIT does, and returns where inner then is.
func load(t *testing.T, d *testprog.Dir) (object []byte, inner elf.Symbol) {
	t.Helper()
	f, err := elf.Open(d.File("chain.o"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	object = d.Read("chain.o")
	text := slices.Index(f.Sections, f.Section(".text"))
	if f.Class == elf.ELFCLASS64 {
		binary.LittleEndian.PutUint64(object[int(binary.LittleEndian.Uint64(object[40:]))+64*text+16:], loadedAt)
	} else {
		binary.LittleEndian.PutUint32(object[int(binary.LittleEndian.Uint32(object[32:]))+40*text+12:], loadedAt)
	}
	symbols, _ := f.Symbols()
	inner = symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "inner" })]
	inner.Value = inner.Value&^1 + loadedAt
	return object, inner
}

func TestAnObjectThatAJITHasLoaded(t *testing.T) {
	for _, target := range testprog.Targets[:3] {
		d := testprog.NewDir(t)
		d.Run(target.Clang() + " -O2 -g -c chain.c -o chain.o")
		object, inner := load(t, d)
		im, err := image.FromObject("chain.o", slices.Clone(object))
		if err != nil {
			t.Fatal(err)
		}
		middle := inner.Value + inner.Size/2
		var names []string
		for addr := range inner.Size {
			for _, f := range im.Frames(nil, image.Addr(inner.Value+addr)) {
				names = append(names, f.Function)
			}
		}
		names = slices.Compact(slices.Sorted(slices.Values(names)))
		if rule := im.TableRule(unwind.PC{Addr: middle}); strings.Join(names, " ") != "inner leaf" || rule.Method != unwind.ByCFI {
			t.Errorf("%s: got %v, by %v", target.Name, names, rule.Method)
		}
		im.Close()

		// Damage may cost names and rules, but must not panic or hang.
		random := rand.New(rand.NewPCG(3, 4))
		for range 2000 {
			damaged := slices.Clone(object)
			for range 4 {
				damaged[random.IntN(len(damaged))] = byte(random.Uint32())
			}
			if im, err := image.FromObject("chain.o", damaged); err == nil {
				im.Frames(nil, image.Addr(middle))
				im.TableRule(unwind.PC{Addr: middle})
				im.Close()
			}
		}
	}
}
