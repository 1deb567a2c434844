// Package kallsyms names kernel addresses from the text of /proc/kallsyms.
package kallsyms

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"slices"
	"sort"
	"strconv"
)

// A Table holds the kernel's functions.
type Table struct {
	symbols []symbol
	names   []byte
}

type symbol struct {
	addr            uint64
	nameAt, nameEnd uint32 // empty for data, which only ends the function before it
}

// Parse reads lines of "ADDRESS TYPE NAME [MODULE]". A reader without privilege
// is shown every address as zero, which gives an empty Table.
func Parse(text io.Reader) (*Table, error) {
	t := &Table{}
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, 64<<10), 64<<10)
	for lines.Scan() {
		digits, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		addr, err := strconv.ParseUint(string(digits), 16, 64)
		if err != nil || addr == 0 || len(rest) < 3 {
			continue
		}
		name, _, _ := bytes.Cut(rest[2:], []byte("\t"))
		start := uint32(len(t.names))
		if kind := rest[0] | 0x20; kind == 't' || kind == 'w' {
			t.names = append(t.names, name...)
		}
		t.symbols = append(t.symbols, symbol{addr, start, uint32(len(t.names))})
	}
	// The kernel sorts its own symbols, but not those of modules.
	byAddr := func(a, b symbol) int { return cmp.Compare(a.addr, b.addr) }
	if !slices.IsSortedFunc(t.symbols, byAddr) {
		slices.SortStableFunc(t.symbols, byAddr)
	}
	return t, lines.Err()
}

// maxFunctionSize keeps the last function of a module from reaching to the next
// module, over code that was loaded since.
const maxFunctionSize = 256 << 10

// Find returns the function that holds addr.
func (t *Table) Find(addr uint64) (name string, start, end uint64, ok bool) {
	next := sort.Search(len(t.symbols), func(i int) bool { return t.symbols[i].addr > addr })
	if next == 0 {
		return "", 0, 0, false
	}
	s := t.symbols[next-1]
	// Of the names of one address, the kernel lists the best first.
	for i := next - 2; i >= 0 && t.symbols[i].addr == s.addr; i-- {
		if t.symbols[i].nameEnd > t.symbols[i].nameAt {
			s = t.symbols[i]
		}
	}
	end = s.addr + min(maxFunctionSize, ^s.addr)
	if next < len(t.symbols) {
		end = min(end, t.symbols[next].addr)
	}
	return string(t.names[s.nameAt:s.nameEnd]), s.addr, end, s.nameEnd > s.nameAt && addr < end
}
