//go:build linux

package dwarf_test

import (
	stdlib "debug/dwarf"
	"debug/elf"
	"path"
	"slices"
	"testing"

	"github.com/unspool/unspool/internal/format/dwarf"
	"github.com/unspool/unspool/internal/srcmap"
	"github.com/unspool/unspool/internal/testprog"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestEveryLineIsTheSameAsTheStandardLibrarys(t *testing.T) {
	d := testprog.NewDir(t)
	for _, compiler := range []string{
		"g++ -gdwarf-2", "g++ -gdwarf-4", "g++ -gdwarf-5", "clang++-19 -gdwarf-5",
		// The reader takes its sizes and byte order from the input.
		"clang-19 --target=mips-linux-gnu -gdwarf-4 -nostdlib -fuse-ld=lld -shared -fPIC -xc",
	} {
		source := "templates.cc"
		if compiler[len(compiler)-1] == 'c' {
			source = "pieces.c"
			d.Run("sed -i '/imul/s/imul %0, %0/nop/' spin.h")
		}
		d.Run(compiler + " -O2 " + source + " -o program")
		f := must(elf.Open(d.File("program")))
		sections := dwarf.Sections{BigEndian: f.Data == elf.ELFDATA2MSB}
		for name, contents := range sections.ByName() {
			if s := f.Section(".debug_" + name); s != nil {
				*contents = must(s.Data())
			}
		}
		text := f.Section(".text")
		code := dwarf.Code{{Start: text.Addr, End: text.Addr + text.Size}}
		table := must(dwarf.New(sections).Compile(0, code, nil))

		theirs := must(f.DWARF())
		lines := must(theirs.LineReader(must(theirs.Reader().Next())))
		var row, next stdlib.LineEntry
		checked := 0
		for row.EndSequence = true; lines.Next(&next) == nil; row = next {
			offset, isCode := code.Offset(row.Address)
			if row.EndSequence || next.Address == row.Address || !isCode {
				continue
			}
			for _, at := range []srcmap.Offset{offset, offset + srcmap.Offset(next.Address-row.Address) - 1} {
				frames := slices.Collect(table.Frames(at))
				if len(frames) == 0 || frames[0].Line != row.Line || path.Base(frames[0].File) != path.Base(row.File.Name) {
					t.Fatalf("%s: %#x is %+v, want %s:%d", compiler, row.Address, frames, row.File.Name, row.Line)
				}
			}
			checked++
		}
		if _ = f.Close(); checked < 20 {
			t.Errorf("%s: only %d rows were checked", compiler, checked)
		}
	}
}
