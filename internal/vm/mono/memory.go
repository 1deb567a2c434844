package mono

import (
	"bytes"
	"encoding/binary"

	"github.com/unspool/unspool/internal/vm"
)

// A memory reads the target as it is now.
type memory struct{ target vm.Target }

// A record is the bytes of a structure. It is nil if that could not be read, and its
// fields are then zero.
type record []byte

func (r record) word(offset uint64) uint64 {
	if offset+word > uint64(len(r)) {
		return 0
	}
	return binary.LittleEndian.Uint64(r[offset:])
}

func (r record) uint32(offset uint64) uint64 {
	if offset+4 > uint64(len(r)) {
		return 0
	}
	return uint64(binary.LittleEndian.Uint32(r[offset:]))
}

func (m memory) record(addr, size uint64) record {
	const lowest, highest, largest = 1 << 12, 1 << 56, 16 << 20
	if addr < lowest || addr >= highest || size > largest {
		return nil
	}
	r := make(record, size)
	if m.target.Read(addr, r) < len(r) {
		return nil
	}
	return r
}

func (m memory) word(addr uint64) uint64 { return m.record(addr, word).word(0) }

// longestName is the most that the metadata of an assembly allows.
const longestName = 1024

// text reads a C string. No read crosses a page, as the next may be missing.
func (m memory) text(addr uint64) (string, bool) {
	const step = 256
	var all []byte
	for len(all) <= longestName {
		part := m.record(addr, step-addr%step)
		if part == nil {
			break
		}
		if end := bytes.IndexByte(part, 0); end >= 0 {
			return string(append(all, part[:end]...)), true
		}
		all, addr = append(all, part...), addr+uint64(len(part))
	}
	return "", false
}
