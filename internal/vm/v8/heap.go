package v8

import (
	"encoding/binary"
	"unicode/utf16"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/vm"
)

// A heap reads V8's objects as they are now. Pointers to them have their lowest
// bit set, and weak ones the next as well. A read that fails gives zeros.
type heap struct {
	*layout
	target vm.Target
	bias   uint64
	// types has the instance types of maps, which never move.
	types map[uint64]uint16
	// failed is set by any read that fails, and by anything that is not as expected.
	failed bool
	// recent has what follows the last few words that were read, which is the rest of
	// their objects. The system call is all the cost.
	recent [4]object
	oldest int
}

type object struct {
	addr, size uint64
	bytes      [104 + 8]byte
}

// begin starts some reads that stand or fall together.
func (h *heap) begin() {
	h.failed = false
	h.forget()
}

// forget has the next reads see what has changed.
func (h *heap) forget() {
	for i := range h.recent {
		h.recent[i].size = 0
	}
}

const (
	heapTag = 1
	weakTag = 2
	// noType is that of anything which is not an object.
	noType = 0xffff
	// largestArray bounds a table, and some code.
	largestArray = 16 << 20
)

func (l *layout) isObject(value uint64) bool { return value&(l.word-1) == heapTag && value > 4096 }

func (l *layout) smi(value uint64) int {
	return int(int64(value<<(64-8*l.word)) >> (64 - 8*l.word) >> l.smiShift)
}

func (h *heap) read(addr uint64, p []byte) []byte {
	if h.target.Read(addr, p) < len(p) {
		h.failed = true
		clear(p)
	}
	return p
}

// readChars also looks in the binary, which has the sources of Node's own modules. A
// core leaves them out.
func (h *heap) readChars(addr uint64, p []byte) []byte {
	if h.target.Read(addr, p) == len(p) {
		return p
	}
	start := image.Addr(addr - h.bias)
	constant, err := h.image.Bytes(start, start+image.Addr(len(p)))
	h.expect(err == nil)
	return constant
}

func (h *heap) expect(condition bool) bool {
	h.failed = h.failed || !condition
	return condition
}

func (h *heap) uint(addr, size uint64) uint64 {
	holds := func(o *object) bool { return addr >= o.addr && addr-o.addr+size <= o.size && addr+size > addr }
	o := &h.recent[0]
	for i := 1; i < len(h.recent) && !holds(o); i++ {
		o = &h.recent[i]
	}
	if !holds(o) {
		o, h.oldest = &h.recent[h.oldest], (h.oldest+1)%len(h.recent)
		// A read that runs into memory which is not there may fail as a whole.
		o.addr, o.size = addr, uint64(h.target.Read(addr, o.bytes[:min(uint64(len(o.bytes)-8), max(size, 4096-addr%4096))]))
		if !h.expect(holds(o)) {
			return 0
		}
	}
	return binary.LittleEndian.Uint64(o.bytes[addr-o.addr:]) << (64 - 8*size) >> (64 - 8*size)
}

// wordIn reads the word that some bytes start with. They must be eight or more.
func (l *layout) wordIn(p []byte) uint64 {
	return binary.LittleEndian.Uint64(p) << (64 - 8*l.word) >> (64 - 8*l.word)
}

func (h *heap) field(object, offset uint64) uint64 {
	if !h.expect(h.isObject(object)) {
		return 0
	}
	return h.uint(object-heapTag+offset, h.word)
}

func (h *heap) int32(object, offset uint64) uint32 { return uint32(h.uint(object-heapTag+offset, 4)) }

// typeOfMap takes any word for a map, and is sure only of one whose own map is its map's.
func (h *heap) typeOfMap(m uint64) uint16 {
	kind, known := h.types[m]
	if known || !h.isObject(m) {
		return kind - 1
	}
	defer func(failed bool) { h.failed = failed }(h.failed)
	if meta := h.field(m, 0); !h.isObject(meta) || h.field(meta, 0) != meta {
		return noType
	}
	return remember(h.types, m, uint16(h.uint(m-heapTag+h.mapType, 2))+1) - 1
}

func (h *heap) kind(value uint64) uint16 {
	if !h.isObject(value) {
		return noType
	}
	return h.typeOfMap(h.field(value, 0))
}

func (h *heap) is(value uint64, kind uint16) bool { return h.kind(value) == kind }

// element reads an array of any kind: after its map comes its length.
func (h *heap) element(array, index uint64) uint64 {
	if !h.expect(index < uint64(max(0, h.smi(h.field(array, h.word))))) {
		return 0
	}
	return h.field(array, h.word*(2+index))
}

// bytes reads an array of bytes that start at an offset.
func (h *heap) bytes(array, offset uint64) []byte {
	size := h.smi(h.field(array, h.word))
	if !h.expect(0 <= size && size <= largestArray) {
		return nil
	}
	return h.read(array-heapTag+offset, make([]byte, size))
}

// The bits of a string's instance type.
const (
	firstNonString = 0x80
	shapeMask      = 7
	sequential     = 0
	concatenated   = 1
	external       = 2
	sliced         = 3
	thin           = 5
	oneByte        = 0x08
	uncached       = 0x10
)

func (h *heap) isString(value uint64) bool { return h.kind(value) < firstNonString }

// chars passes the characters of a string from one index up to another to yield, in
// pieces whose characters have one byte or two.
func (h *heap) chars(s uint64, from, to int, yield func(piece []byte, width int)) {
	const mostParts, pieceSize = 4096, 64 << 10
	type part struct {
		s        uint64
		from, to int
	}
	parts := []part{{s, from, to}}
	for n := 0; len(parts) > 0 && !h.failed && h.expect(n < mostParts); n++ {
		p := parts[len(parts)-1]
		parts = parts[:len(parts)-1]
		kind, data := h.kind(p.s), p.s-heapTag+h.stringData
		if p.from >= p.to || !h.expect(kind < firstNonString) {
			continue
		}
		first := func() uint64 { return h.field(p.s, h.stringData) }
		second := func() uint64 { return h.field(p.s, h.stringData+h.word) }
		switch kind & shapeMask {
		case concatenated:
			split := h.length(first())
			parts = append(parts, part{second(), max(0, p.from-split), p.to - split}, part{first(), p.from, min(p.to, split)})
		case sliced:
			offset := h.smi(second())
			parts = append(parts, part{first(), p.from + offset, p.to + offset})
		case thin:
			parts = append(parts, part{first(), p.from, p.to})
		case external:
			data = second()
			h.expect(kind&uncached == 0)
			fallthrough
		case sequential:
			width := 2 - int(kind&oneByte/oneByte)
			buffer := make([]byte, min(pieceSize, (p.to-p.from)*width))
			for at := p.from * width; at < p.to*width && !h.failed; at += len(buffer) {
				yield(h.readChars(data+uint64(at), buffer[:min(len(buffer), p.to*width-at)]), width)
			}
		default:
			h.failed = true
		}
	}
}

func (h *heap) length(s uint64) int { return int(h.int32(s, h.stringLength) & (1<<29 - 1)) }

// text returns a name, or "" for anything but a string.
func (h *heap) text(s uint64) string {
	const longest = 1024
	if !h.isString(s) {
		return ""
	}
	var units []uint16
	h.chars(s, 0, min(h.length(s), longest), func(piece []byte, width int) {
		for ; len(piece) > 0; piece = piece[width:] {
			units = append(units, unit(piece, width))
		}
	})
	return string(utf16.Decode(units))
}

func unit(piece []byte, width int) uint16 {
	if width == 1 {
		return uint16(piece[0])
	}
	return binary.LittleEndian.Uint16(piece)
}
