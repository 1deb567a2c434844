// Package kallsyms names kernel addresses from the text of /proc/kallsyms.
package kallsyms

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"sort"
	"strconv"

	"github.com/unspool/unspool/internal/wire"
)

// A Table holds the kernel's functions.
type Table struct {
	// entries are an address and the offset of a name, in order of address. An
	// empty name only ends the function before it.
	entries []byte
	names   []byte
	// textEnd is where the code of the kernel proper ends, or zero.
	textEnd uint64
}

const entrySize = 12

// A Function is a named range of the kernel's code.
type Function struct {
	Name       string
	Start, End uint64
}

// Parse reads lines of "ADDRESS TYPE NAME [MODULE]". A reader without privilege
// is shown every address as zero, which gives an empty Table.
func Parse(text io.Reader) (*Table, error) {
	type symbol struct {
		addr uint64
		name uint32
	}
	var symbols []symbol
	t := &Table{names: []byte{0}}
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, 64<<10), 64<<10)
	for lines.Scan() {
		digits, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		addr, err := strconv.ParseUint(string(digits), 16, 64)
		if err != nil || addr == 0 || len(rest) < 3 {
			continue
		}
		s := symbol{addr: addr}
		name, _, _ := bytes.Cut(rest[2:], []byte("\t"))
		if kind := rest[0] | 0x20; string(name) == "_etext" {
			t.textEnd = addr
		} else if kind == 't' || kind == 'w' {
			s.name, t.names = uint32(len(t.names)), append(append(t.names, name...), 0)
		}
		symbols = append(symbols, s)
	}
	// The kernel sorts its own symbols, but not those of modules. Of the names
	// of one address, it lists the best first.
	slices.SortStableFunc(symbols, func(a, b symbol) int { return cmp.Compare(a.addr, b.addr) })
	t.entries = make([]byte, 0, entrySize*len(symbols))
	for i, s := range symbols {
		if i == 0 || s.addr != symbols[i-1].addr || symbols[i-1].name == 0 {
			t.entries = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(t.entries, s.addr), s.name)
		}
	}
	return t, lines.Err()
}

func (t *Table) len() int          { return len(t.entries) / entrySize }
func (t *Table) addr(i int) uint64 { return binary.LittleEndian.Uint64(t.entries[i*entrySize:]) }

func (t *Table) after(addr uint64) int {
	return sort.Search(t.len(), func(i int) bool { return t.addr(i) > addr })
}

// maxFunctionSize keeps the last function of a module from reaching to the next
// module, over code that was loaded since.
const maxFunctionSize = 256 << 10

// Find returns the function that holds addr.
func (t *Table) Find(addr uint64) (Function, bool) {
	next := t.after(addr)
	if next == 0 {
		return Function{}, false
	}
	name := binary.LittleEndian.Uint32(t.entries[next*entrySize-4:])
	f := Function{Name: wire.StringAt(t.names, uint64(name)), Start: t.addr(next - 1)}
	if f.End = f.Start + min(maxFunctionSize, ^f.Start); next < t.len() {
		f.End = min(f.End, t.addr(next))
	}
	if f.Name == "" || addr >= f.End {
		return Function{}, false
	}
	return f, true
}

// largestKernel bounds the kernel proper. Modules are further away than that.
const largestKernel = 256 << 20

// Start returns the address of the first function of the kernel proper, or zero.
func (t *Table) Start() uint64 {
	for i := t.after(t.textEnd - min(t.textEnd, largestKernel)); i < t.len(); i++ {
		if _, ok := t.Find(t.addr(i)); ok {
			return t.addr(i)
		}
	}
	return 0
}

// Permanent returns, for Load, the functions that cannot change before the next
// boot. It returns nil if it cannot tell which those are.
func (t *Table) Permanent() []byte {
	if t.textEnd == 0 {
		return nil
	}
	entries := t.entries[t.after(t.textEnd-largestKernel)*entrySize : t.after(t.textEnd)*entrySize]
	data := slices.Concat(binary.LittleEndian.AppendUint32(nil, uint32(len(entries))), entries, t.names)
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// Load reads the result of Permanent, and takes it over.
func Load(data []byte) (*Table, error) {
	r := wire.At(data, 0, false)
	t := &Table{entries: r.Bytes(uint64(r.U32()))}
	t.names = r.Bytes(uint64(r.Len() - 4))
	if sum := r.U32(); r.Failed() || sum != crc32.ChecksumIEEE(data[:len(data)-4]) {
		return nil, errors.New("the stored kernel symbols are damaged")
	}
	return t, nil
}
