package perffile

import (
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"time"

	"github.com/unspool/unspool/internal/wire"
)

// The magic number, as each byte order spells it.
const (
	magicLittle = "PERFILE2"
	magicBig    = "2ELIFREP"
	// MagicSize is how many bytes Recognise needs.
	MagicSize = len(magicLittle)

	pipeHeaderSize = 16
)

// Recognise reports whether a file that starts so is a perf.data file.
func Recognise(start []byte) bool { return string(start) == magicLittle || string(start) == magicBig }

// The features that are read, from perf's util/header.h.
const (
	featureBuildIDs  = 2
	featureHostname  = 3
	featureRelease   = 4
	featureArch      = 6
	featureCommand   = 11
	featureEvents    = 12
	featureDirectory = 24
	featureClock     = 29
)

// facts are what a file says about its recording.
type facts struct {
	bigEndian                  bool
	events                     []*event
	buildIDs                   map[string]string // raw, by path
	hostname, release, machine string
	command                    []string
	wallClock                  int64
	// The file was written from began to ended. Either may be unknown.
	began, ended time.Time
	owner        int
	// span is the time between the first event and the latest that has been read.
	span   time.Duration
	cycles cycleClock
}

func (f *facts) reader(data []byte) wire.Reader { return wire.At(data, 0, f.bigEndian) }

var errHeader = errors.New("the header of this perf.data file is damaged or cut short")

// readHeader reads all of a file but its records, which it returns. If the file is
// cut, it says so, and the features at its end are lost.
func (f *facts) readHeader(file []byte) (records []byte, cut bool, err error) {
	r := f.reader(file)
	r.Skip(pipeHeaderSize)
	entrySize := r.U64()
	attrs := f.reader(section(&r, file))
	start, size := r.U64(), r.U64()
	r.Skip(16) // a table that is no longer written
	present := r.U64()
	const idsSize = 16
	if r.Failed() || attrs.Len() == 0 || entrySize < smallestAttr+idsSize || start > uint64(len(file)) {
		return nil, false, errHeader
	}
	for attrs.Len() > 0 {
		attr := attrs.Bytes(entrySize - idsSize)
		if ids := section(&attrs, file); attrs.Failed() || !f.addEvent(attr, ids) {
			return nil, false, errHeader
		}
	}
	// perf fills in the size when it ends.
	if size == 0 || size > uint64(len(file))-start {
		return file[start:], true, nil
	}
	// The bitmap is made of longs, so a 32-bit big-endian writer puts the low half first.
	if f.bigEndian && present&(1<<featureHostname|1<<featureArch) == 0 {
		present = bits.RotateLeft64(present, 32)
	}
	if present&(1<<featureDirectory) != 0 {
		return nil, false, errors.New("this is one part of a recording made with perf record --threads; record without that")
	}
	table := wire.At(file, start+size, f.bigEndian)
	for ; present != 0; present &= present - 1 {
		data := section(&table, file)
		cut = cut || table.Failed() || data == nil
		f.readFeature(bits.TrailingZeros64(present), data)
	}
	return file[start : start+size], cut, nil
}

// section reads an offset and a size, and returns that part of the file, or nil.
func section(r *wire.Reader, file []byte) []byte {
	part := wire.At(file, r.U64(), false)
	return part.Bytes(r.U64())
}

func text(r *wire.Reader) string { return padded(r.Bytes(uint64(r.U32()))) }

func padded(data []byte) string {
	text, _, _ := strings.Cut(string(data), "\x00")
	return text
}

func (f *facts) readFeature(feature int, data []byte) {
	r := f.reader(data)
	switch feature {
	case featureBuildIDs:
		for r.Len() > 0 {
			header := r
			header.Skip(6)
			f.readBuildID(r.Bytes(max(1, uint64(header.U16()))))
		}
	case featureHostname:
		f.hostname = text(&r)
	case featureRelease:
		f.release = text(&r)
	case featureArch:
		f.machine = text(&r)
	case featureCommand:
		for count := r.U32(); count > 0 && !r.Failed(); count-- {
			f.command = append(f.command, text(&r))
		}
	case featureEvents:
		count, attrSize := r.U32(), r.U32()
		for i := 0; i < min(int(count), len(f.events)) && !r.Failed(); i++ {
			r.Skip(uint64(attrSize))
			ids := r.U32()
			if name := text(&r); name != "" {
				f.events[i].name = name
			}
			r.Skip(8 * uint64(ids))
		}
	case featureClock:
		r.Skip(8) // a version, and which clock
		f.wallClock = int64(r.U64())
	}
}

func (f *facts) readBuildID(record []byte) {
	const hasSize, longest = 1 << 15, 20
	r := f.reader(record)
	r.Skip(4)
	misc := r.U16()
	r.Skip(2 + 4) // the size, and a pid
	id, size := r.Bytes(longest), r.U8()
	r.Skip(3)
	if misc&hasSize != 0 && size < longest && !r.Failed() {
		id = id[:size]
	}
	if path := padded(r.Bytes(uint64(r.Len()))); path != "" {
		f.buildIDs[path] = string(id)
	}
}

func damaged(at int64) error { return fmt.Errorf("the file is damaged after %d bytes of records", at) }
