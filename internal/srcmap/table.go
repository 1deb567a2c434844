// Package srcmap holds the lines and inlined calls of one compilation unit in a
// flat form, which is searched in place and is the same in memory and in the
// cache. It does not know DWARF.
package srcmap

import (
	"errors"
	"iter"
	"sort"
	"unsafe"
)

// Version changes whenever the layout does, or what a unit is compiled to.
const Version = 1

// An Offset is a link-time address, less a base that the user of a Table chose.
type Offset = uint32

// The records of a Table, all made of 32-bit words in the host's byte order.
// Record zero of scopes, funcs and files means "none".
type (
	// A row holds from its address to that of the next row. So does a span.
	row struct {
		addr Offset
		file FileID
		line uint32
	}
	span struct {
		addr  Offset
		scope ScopeID
	}
	scope struct {
		parent   ScopeID // zero unless the scope is an inlined call
		function FuncID
		callFile FileID
		callLine uint32
	}
	function struct {
		name text
		file FileID
		line uint32
	}
	text   struct{ start, end uint32 }
	header struct{ rows, spans, scopes, funcs, files uint32 }
)

type (
	// A FileID refers to a source file of one Builder.
	FileID uint32
	// A FuncID refers to a function of one Builder.
	FuncID uint32
	// A ScopeID refers to a scope of one Builder.
	ScopeID uint32
)

// A Table is the source map of one unit. A nil Table covers nothing.
type Table struct {
	data    []byte
	rows    []row
	spans   []span
	scopes  []scope
	funcs   []function
	files   []text
	strings string
}

// A Frame is a source position, and the declaration of the function it is in.
// Function is "" for code that has lines but no function, such as assembly.
type Frame struct {
	Function string
	File     string
	Line     int
	DeclFile string
	DeclLine int
}

// Load views the result of Table.Bytes as a Table, and takes data over. The
// caller vouches for it, with a checksum if it was stored.
func Load(data []byte) (*Table, error) {
	t := &Table{data: data}
	head := take[header](&data, 1)
	if head == nil {
		return nil, errors.New("the source map is cut short")
	}
	t.rows = take[row](&data, head[0].rows)
	t.spans = take[span](&data, head[0].spans)
	t.scopes = take[scope](&data, head[0].scopes)
	t.funcs = take[function](&data, head[0].funcs)
	t.files = take[text](&data, head[0].files)
	if t.files == nil {
		return nil, errors.New("the source map is cut short")
	}
	t.strings = unsafe.String(unsafe.SliceData(data), len(data))
	return t, nil
}

// take views the front of data as count records. If data is too short, it is
// emptied, so that every later take fails too.
func take[T any](data *[]byte, count uint32) []T {
	var record T
	size := uint64(count) * uint64(unsafe.Sizeof(record))
	if size > uint64(len(*data)) {
		*data = nil
	}
	if len(*data) == 0 || count == 0 {
		return nil
	}
	records := unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(*data))), count)
	*data = (*data)[size:]
	return records
}

func bytesOf[T any](records []T) []byte {
	var record T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(records))), len(records)*int(unsafe.Sizeof(record)))
}

// Bytes returns the table in the form that Load takes.
func (t *Table) Bytes() []byte { return t.data }

func (t *Table) text(s text) string { return t.strings[s.start:s.end] }

// Frames yields the source positions of addr, the innermost inlined one first.
func (t *Table) Frames(addr Offset) iter.Seq[Frame] {
	return func(yield func(Frame) bool) {
		if t == nil {
			return
		}
		var position row
		if i := sort.Search(len(t.rows), func(i int) bool { return t.rows[i].addr > addr }); i > 0 {
			position = t.rows[i-1]
		}
		var id ScopeID
		if i := sort.Search(len(t.spans), func(i int) bool { return t.spans[i].addr > addr }); i > 0 {
			id = t.spans[i-1].scope
		}
		if id == 0 && position.file == 0 {
			return
		}
		for {
			s := &t.scopes[id]
			f := &t.funcs[s.function]
			frame := Frame{t.text(f.name), t.text(t.files[position.file]), int(position.line), t.text(t.files[f.file]), int(f.line)}
			if !yield(frame) || s.parent == 0 {
				return
			}
			id, position.file, position.line = s.parent, s.callFile, s.callLine
		}
	}
}
