package mono

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/unspool/unspool/internal/wire"
)

// An assembly is a copy of a file that Mono has mapped. Its data is nil if that could not be had.
type assembly struct {
	addr uint64
	data []byte
}

// textOnDisk serves a core, which leaves out the mapped files that hold most names.
func (r *runtime) textOnDisk(addr, image uint64) (string, bool) {
	a, known := r.assemblies[image]
	if !known {
		header := r.record(image, imageMVID+word)
		path, _ := r.text(header.word(imageFilename))
		mvid, _ := r.text(header.word(imageMVID))
		size := header.uint32(imageDataLength)
		if a.addr = header.word(imageData); addr-a.addr >= size || path == "" || r.target.Origin() == nil {
			return "", false
		}
		var err error
		if a.data, err = r.readAssembly(path, size, mvid); err != nil {
			r.target.Note(fmt.Sprintf("the methods of %q have no names: %v; pass --sysroot with the target's files", path, err))
		}
		r.assemblies[image] = a
	}
	if addr-a.addr >= uint64(len(a.data)) {
		return "", false
	}
	text := wire.StringAt(a.data, addr-a.addr)
	return text, len(text) <= longestName
}

// readAssembly accepts a file, whoever owns it, if it has the module version id that
// the compiler gave to the one that ran.
func (r *runtime) readAssembly(path string, size uint64, mvid string) ([]byte, error) {
	const largest = 256 << 20
	file, err := r.target.Origin().Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, int64(min(size, largest))+1))
	if err != nil {
		return nil, err
	}
	if id := guidBytes(mvid); id == nil || uint64(len(data)) != size || !bytes.Contains(data, id) {
		return nil, errors.New("it is not the file that ran")
	}
	return data, nil
}

// guidBytes returns a GUID as it is stored, with its first three fields little-endian, or nil.
func guidBytes(text string) []byte {
	id, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	if err != nil || len(id) != 16 {
		return nil
	}
	slices.Reverse(id[:4])
	slices.Reverse(id[4:6])
	slices.Reverse(id[6:8])
	return id
}
