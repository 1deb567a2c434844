package anyjit

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"github.com/unspool/unspool/internal/vm"
)

// A tail reads a file as it grows.
type tail struct {
	vm.File
	// offset is how far it has been read, and last the bytes that came before that.
	offset int64
	last   []byte
	// window has the bytes from offset on, and is a part of buffer.
	window, buffer []byte
	// ended is set once this poll has met the end of the file.
	ended bool
	// broken is set once no more can be read.
	broken bool
}

// lookahead is the most that peek can return.
const lookahead = 64 << 10

// openFile returns a File whose Doubt is its error, if the file is there but cannot be read.
func (p *process) openFile(path string) (file vm.File, isThere bool) {
	file, err := p.origin.Open(path)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		file.Doubt = cause.Err
	} else if err != nil {
		file.Doubt = err
	}
	return file, !errors.Is(err, fs.ErrNotExist)
}

func (p *process) noteUnused(path string, cause error) {
	p.Note(fmt.Sprintf("%s was not used to name generated code: %v", path, cause))
}

// begin starts a poll. It reports whether the file has been written anew, and then
// goes back to its start.
func (t *tail) begin() (anew bool) {
	if t.buffer == nil {
		t.buffer = make([]byte, lookahead)
	}
	n, _ := t.ReadAt(t.buffer, t.offset-int64(len(t.last)))
	var same bool
	if t.window, same = bytes.CutPrefix(t.buffer[:n], t.last); !same {
		t.offset, t.last, t.window = 0, nil, nil
	}
	t.ended = same && n < len(t.buffer)
	return !same
}

// peek returns what follows the offset. That is at least size bytes, if the file
// has them and they are no more than lookahead.
func (t *tail) peek(size int64) []byte {
	if int64(len(t.window)) < min(size, lookahead) && !t.ended {
		n, _ := t.ReadAt(t.buffer, t.offset)
		t.window, t.ended = t.buffer[:n], n < len(t.buffer)
	}
	return t.window
}

// has reports whether size bytes follow the offset.
func (t *tail) has(size int64) bool {
	return int64(len(t.peek(size))) >= size || size > lookahead && t.bytesAt(t.offset+size-1, 1) != nil
}

// skip moves past bytes that the file has.
func (t *tail) skip(size int64) {
	const remembered = 64
	t.offset += size
	if size > int64(len(t.window)) {
		t.last, t.window, t.ended = t.bytesAt(t.offset-min(size, remembered), min(size, remembered)), nil, false
		return
	}
	t.last, t.window = append(t.last[:0], t.window[max(0, size-remembered):size]...), t.window[size:]
}

// bytesAt returns nil unless the file has them all.
func (t *tail) bytesAt(offset, size int64) []byte {
	data := make([]byte, size)
	if n, _ := t.ReadAt(data, offset); n < len(data) {
		return nil
	}
	return data
}

// abandon says that the rest of the file is lost.
func (t *tail) abandon(p *process, cause string) {
	t.broken = true
	p.Note(fmt.Sprintf("%s cannot be read past byte %d, as %s; the code that follows there has no names", t.Name(), t.offset, cause))
}

const tooMany = "it describes too much code"
