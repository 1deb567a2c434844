package oracle

import (
	"debug/elf"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// Symbolizer is the command whose answers SameNames reads.
const Symbolizer = "llvm-symbolizer-19 --output-style=JSON --no-demangle"

// Addresses returns count seeded random addresses in a binary's .text, one a line.
func Addresses(binary string, count int) ([]byte, error) {
	f, err := elf.Open(binary)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, random := f.Section(".text"), rand.New(rand.NewPCG(1, 2))
	var lines []byte
	for range count {
		lines = fmt.Appendf(lines, "%#x\n", text.Addr+random.Uint64N(text.Size))
	}
	return lines, nil
}

// A Position is one frame of an answer.
type Position struct {
	Function, File string
	Line           int
}

// An Agreement counts the addresses that two symbolizers answered.
type Agreement struct {
	Addresses, Same int
	// Inlined counts the same answers that have more than one frame.
	Inlined int
	// Example shows the first difference.
	Example string
}

// SameNames compares the output of "unspool symbolize --json --no-demangle"
// with that of Symbolizer: every frame's function, file and line.
func SameNames(ours, theirs string) (Agreement, error) {
	var a Agreement
	ourLines, theirLines := json.NewDecoder(strings.NewReader(ours)), json.NewDecoder(strings.NewReader(theirs))
	for theirLines.More() {
		var our struct{ Frames []Position }
		var their struct {
			Address string
			Symbol  []struct {
				FunctionName, FileName string
				Line                   int
			}
		}
		if err := theirLines.Decode(&their); err != nil {
			return a, err
		}
		if err := ourLines.Decode(&our); err != nil {
			return a, err
		}
		var want []Position
		for _, f := range their.Symbol {
			want = append(want, Position{f.FunctionName, f.FileName, f.Line})
		}
		if len(want) == 1 && want[0] == (Position{}) {
			want = nil
		}
		if a.Addresses++; slices.Equal(our.Frames, want) {
			a.Same++
			a.Inlined += min(1, max(0, len(want)-1))
		} else if a.Example == "" {
			a.Example = fmt.Sprintf("%s is\n%v, but llvm-symbolizer says\n%v", their.Address, our.Frames, want)
		}
	}
	return a, nil
}
