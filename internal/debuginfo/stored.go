package debuginfo

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/unspool/unspool/internal/cache"
	"github.com/unspool/unspool/internal/format/dwarf"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/srcmap"
	"github.com/unspool/unspool/internal/wire"
)

// A storedIndex is an Index in the cache. The file is a checksum and the size
// of a directory, that directory (the claims, then each unit's size and
// checksum), and the units' source maps. A unit of size zero was never needed.
type storedIndex struct {
	file   *os.File
	claims []dwarf.Claim
	units  []storedUnit
}

type storedUnit struct {
	offset         int64
	size, checksum uint32
}

const (
	storedHeaderSize = 8
	// minStored is the least source map that is quicker to read than to compile.
	minStored = 512 << 10
	// minPacked is the same for the size of compressed DWARF.
	minPacked = 128 << 10
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// cacheName is "" for a debug file that is not on disk.
func (x *Index) cacheName() string {
	if x.file.Info == nil {
		return ""
	}
	key := fmt.Sprintln(srcmap.Version, binary.NativeEndian.Uint16([]byte{0, 1}), x.code, cache.Stamp(x.file.Info))
	digest := sha256.Sum256([]byte(key))
	return fmt.Sprintf("lines-%x-%x", x.finder.binary.BuildID(), digest[:12])
}

// openStored returns nil if the cache has no sound entry.
func (x *Index) openStored() *storedIndex {
	name := x.cacheName()
	if name == "" {
		return nil
	}
	file, err := x.finder.Cache.Get(name)
	if err != nil {
		return nil
	}
	stored := &storedIndex{file: file}
	if !stored.readDirectory() {
		stored.close()
		return nil
	}
	return stored
}

func (s *storedIndex) readDirectory() bool {
	var header [storedHeaderSize]byte
	if _, err := io.ReadFull(s.file, header[:]); err != nil {
		return false
	}
	size := int64(binary.LittleEndian.Uint32(header[4:]))
	directory, err := io.ReadAll(io.LimitReader(s.file, size))
	if err != nil || len(directory) == 0 || checksum(directory) != binary.LittleEndian.Uint32(header[:]) {
		return false
	}
	r := wire.At(directory, 0, false)
	s.claims = make([]dwarf.Claim, r.U32())
	for i := range s.claims {
		s.claims[i] = dwarf.Claim{Start: r.U32(), End: r.U32(), Unit: r.U32()}
	}
	for offset := storedHeaderSize + size; r.Len() > 0; {
		unit := storedUnit{offset, r.U32(), r.U32()}
		s.units, offset = append(s.units, unit), offset+int64(unit.size)
	}
	return true
}

func (s *storedIndex) has(unit int) bool { return s != nil && s.units[unit].size > 0 }

// read returns nil for a unit that is absent or damaged.
func (s *storedIndex) read(unit int) *srcmap.Table {
	if !s.has(unit) {
		return nil
	}
	u := s.units[unit]
	data := make([]byte, u.size)
	if _, err := s.file.ReadAt(data, u.offset); err != nil || checksum(data) != u.checksum {
		return nil
	}
	table, _ := srcmap.Load(data)
	return table
}

func (s *storedIndex) close() {
	if s != nil {
		_ = s.file.Close()
	}
}

// store caches every unit that is at hand. A failure costs only time, later.
func (x *Index) store() {
	// Compressed DWARF must be unpacked whole to read any of it, which costs
	// more than compiling the rest of it now.
	info := x.file.Section(".debug_info")
	finish := elffile.Compressed(info) && info.Size >= minPacked && x.compiled.Load() > 0
	if !finish && x.compiled.Load() < minStored || x.cacheName() == "" || x.file.Changed() || x.finder.Context.Err() != nil {
		return
	}
	_ = x.finder.Cache.Put(x.cacheName(), func(w io.Writer) error {
		wanted := make([]bool, len(x.units))
		for _, claim := range x.claims {
			wanted[claim.Unit] = finish || x.stored.has(int(claim.Unit))
		}
		x.load(wanted)
		return x.writeTo(w)
	})
}

func (x *Index) writeTo(w io.Writer) error {
	order := binary.LittleEndian
	directory := order.AppendUint32(nil, uint32(len(x.claims)))
	for _, c := range x.claims {
		directory = order.AppendUint32(order.AppendUint32(order.AppendUint32(directory, c.Start), c.End), c.Unit)
	}
	var tables [][]byte
	for i := range x.units {
		var data []byte
		if x.units[i].whole {
			data = x.units[i].table.Bytes()
		}
		tables = append(tables, data)
		directory = order.AppendUint32(order.AppendUint32(directory, uint32(len(data))), checksum(data))
	}
	header := order.AppendUint32(order.AppendUint32(nil, checksum(directory)), uint32(len(directory)))
	out := bufio.NewWriterSize(w, 64<<10)
	for _, part := range append([][]byte{header, directory}, tables...) {
		_, _ = out.Write(part) // Flush returns the first error
	}
	return out.Flush()
}
