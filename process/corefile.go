package process

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"github.com/unspool/unspool/internal/mapped"
	"github.com/unspool/unspool/internal/rootfs"
)

// maxUnpacked bounds a compressed core, zeros included.
const maxUnpacked = 1 << 40

// mapCore maps a core, so that only the pages which a walk touches are read.
func mapCore(path string) (data []byte, release func(), err error) {
	file, err := rootfs.Host{}.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	var magic [4]byte
	if _, _ = file.ReadAt(magic[:], 0); string(magic[:]) == "\x28\xb5\x2f\xfd" {
		if file, err = unpack(file); err != nil {
			return nil, nil, fmt.Errorf("%s: unpacking it in %s: %w", path, os.TempDir(), err)
		}
		defer file.Close()
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || size == 0 {
		return nil, func() {}, err
	}
	if data, err = mapped.File(file, int(size)); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, func() { _ = mapped.Free(data) }, nil
}

// unpack decompresses into a sparse file that has no name. A stream that is cut
// short gives a core that is.
func unpack(packed io.Reader) (_ *os.File, err error) {
	in, err := zstd.NewReader(packed)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	out, err := os.CreateTemp("", "unspool-core-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(out.Name())
	chunk, zeros := make([]byte, 64<<10), make([]byte, 64<<10)
	var size int64
	for err == nil && size < maxUnpacked {
		var n int
		if n, err = io.ReadFull(in, chunk); !bytes.Equal(chunk[:n], zeros[:n]) {
			if _, failure := out.WriteAt(chunk[:n], size); failure != nil {
				err = failure
			}
		}
		size += int64(n)
	}
	if err == nil {
		err = errors.New("it is larger than 1 TiB")
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = out.Truncate(size)
	}
	if err != nil {
		_ = out.Close()
		return nil, err
	}
	return out, nil
}
