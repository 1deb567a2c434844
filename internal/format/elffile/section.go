package elffile

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/unspool/unspool/internal/mapped"
	"github.com/unspool/unspool/internal/wire"
)

// maxExpansion bounds how much larger a section may get by decompression, past
// its first megabyte. Real debug information grows less than 20 times.
const maxExpansion = 1000

// Section returns the header of a section that has contents, or nil. It finds
// ".debug_x" under its old compressed name, ".zdebug_x", too.
func (f *File) Section(name string) *elf.Section {
	for _, s := range f.Sections {
		renamed := strings.HasPrefix(s.Name, ".zdebug") && s.Name[2:] == name[1:]
		if (s.Name == name || renamed) && s.Type != elf.SHT_NOBITS && s.FileSize > 0 {
			return s
		}
	}
	return nil
}

// Raw returns a section as it is stored, or nil for a nil section.
func (f *File) Raw(s *elf.Section) []byte {
	if s == nil || s.Type == elf.SHT_NOBITS {
		return nil
	}
	return f.Range(s.Offset, s.FileSize)
}

// Compressed reports whether Contents has to decompress s.
func Compressed(s *elf.Section) bool {
	return s != nil && (s.Flags&elf.SHF_COMPRESSED != 0 || strings.HasPrefix(s.Name, ".zdebug"))
}

// Contents returns a section, decompressed anew if it is compressed.
func (f *File) Contents(s *elf.Section) ([]byte, error) {
	if !Compressed(s) {
		return f.Raw(s), nil
	}
	contents, err := f.decompress(s)
	if err != nil {
		return nil, fmt.Errorf("%s: section %s: %w", f.Path, s.Name, err)
	}
	return contents, nil
}

func (f *File) decompress(s *elf.Section) ([]byte, error) {
	method, size, packed := f.compressionHeader(s)
	if size > uint64(len(packed))*maxExpansion+1<<20 || size > math.MaxInt {
		return nil, fmt.Errorf("it claims to expand from %d to %d bytes", len(packed), size)
	}
	if size == 0 {
		return nil, nil
	}
	contents, err := mapped.Buffer(int(size))
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	f.buffers = append(f.buffers, contents)
	f.mu.Unlock()

	switch method {
	case elf.COMPRESS_ZLIB:
		return contents, inflate(contents, packed)
	case elf.COMPRESS_ZSTD:
		return contents, unzstd(contents, packed)
	}
	return nil, fmt.Errorf("unknown compression %d", method)
}

func (f *File) compressionHeader(s *elf.Section) (method elf.CompressionType, size uint64, packed []byte) {
	var r wire.Reader
	if s.Flags&elf.SHF_COMPRESSED == 0 {
		r = wire.At(f.Raw(s), uint64(len("ZLIB")), true)
		method, size = elf.COMPRESS_ZLIB, r.U64()
	} else {
		r = f.Reader(f.Raw(s))
		method = elf.CompressionType(r.U32())
		r.Skip(uint64(f.WordSize() - 4))
		size = r.Uint(f.WordSize())
		r.Skip(uint64(f.WordSize()))
	}
	return method, size, r.Data[r.Pos:]
}

var errWrongSize = errors.New("its size differs from the one in its header")

func inflate(contents, packed []byte) error {
	r, err := zlib.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	if _, err := io.ReadFull(r, contents); err != nil {
		return err
	}
	// Only a read at the end verifies the checksum.
	n, err := r.Read(make([]byte, 1))
	if n > 0 {
		return errWrongSize
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func unzstd(contents, packed []byte) error {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
	if err != nil {
		return err
	}
	defer decoder.Close()
	out, err := decoder.DecodeAll(packed, contents[:0])
	if err != nil {
		return err
	}
	if len(out) != len(contents) {
		return errWrongSize
	}
	if &out[0] != &contents[0] {
		copy(contents, out)
	}
	return nil
}
