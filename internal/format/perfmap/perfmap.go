// Package perfmap decodes the lines of /tmp/perf-PID.map, in which a JIT names its
// code. The format is that of perf's Documentation/jit-interface.txt.
package perfmap

import (
	"bytes"
	"fmt"
	"strconv"
)

// Path returns where a process writes its map.
func Path(pid int) string { return fmt.Sprintf("/tmp/perf-%d.map", pid) }

// A Line names the code from Start up to End.
type Line struct {
	Start, End uint64
	// Name shares the text's memory.
	Name []byte
}

// Parse reads "START SIZE NAME", with or without its line ending.
func Parse(text []byte) (Line, bool) {
	// Words such as "a" and "be" are numbers too, and may follow a newline in a name.
	const lowest = 1 << 16
	start, text, hasStart := number(bytes.TrimPrefix(text, []byte("\ufeff")))
	size, text, hasSize := number(text)
	line := Line{start, start + size, bytes.TrimSpace(text)}
	return line, hasStart && hasSize && start >= lowest && line.End >= start
}

// number reads a hexadecimal field that a blank ends.
func number(text []byte) (value uint64, rest []byte, ok bool) {
	const blanks = " \t"
	text = bytes.TrimLeft(text, blanks)
	end := bytes.IndexAny(text, blanks)
	if end < 0 {
		return 0, nil, false
	}
	digits := text[:end]
	if end > 2 && digits[0] == '0' && (digits[1] == 'x' || digits[1] == 'X') {
		digits = digits[2:]
	}
	value, err := strconv.ParseUint(string(digits), 16, 64)
	return value, text[end:], err == nil
}
