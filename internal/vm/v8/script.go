package v8

import (
	"bytes"
	"slices"
)

// A script is a file, or the text of an eval.
type script struct {
	name string
	// breaks are the positions of the characters that end lines.
	breaks []int32
	// firstLine is zero if the source could not be read.
	firstLine int
}

type scriptKey struct{ addr, id uint64 }

// scriptID is where a Script has its number, which an isolate never uses again.
func (l *layout) scriptID() uint64 { return l.scriptLineEnds + l.word }

// script returns nil for what builtin functions have in place of one.
func (r *runtime) script(addr uint64) *script {
	h := &r.heap
	if h.is(addr, h.typeOf.debugInfo) { // which a debugger puts between, until V8 11.6
		addr = h.field(addr, 3*h.word)
	}
	if kind := h.kind(addr); !h.expect(kind != noType) || kind != h.typeOf.script {
		return nil
	}
	key := scriptKey{addr, h.field(addr, h.scriptID())}
	if s := r.scripts[key]; s != nil {
		return s
	}
	name, source := h.field(addr, h.scriptName), h.field(addr, h.scriptSource)
	s := &script{name: h.text(name), firstLine: 1 + h.smi(h.field(addr, h.scriptName+h.word))}
	if h.failed {
		return nil
	}
	if s.breaks = h.lineBreaks(source); h.failed {
		s.breaks, s.firstLine, h.failed = nil, 0, false
	}
	h.forget() // young strings can have been moved meanwhile
	if !h.expect(h.field(addr, h.scriptName) == name && h.field(addr, h.scriptSource) == source && h.field(addr, h.scriptID()) == key.id) {
		return nil
	}
	return remember(r.scripts, key, s)
}

func (h *heap) lineBreaks(source uint64) (breaks []int32) {
	const longestSource, lineSeparator, paragraphSeparator = 256 << 20, 0x2028, 0x2029
	if !h.expect(h.isString(source) && h.length(source) <= longestSource) {
		return nil
	}
	var at int32
	afterReturn := false
	h.chars(source, 0, h.length(source), func(piece []byte, width int) {
		if width == 1 && !afterReturn && bytes.IndexByte(piece, '\r') < 0 { // as nearly all are
			for line := range bytes.Lines(piece) {
				if at += int32(len(line)); line[len(line)-1] == '\n' {
					breaks = append(breaks, at-1)
				}
			}
			return
		}
		for ; len(piece) > 0; piece, at = piece[width:], at+1 {
			c := unit(piece, width)
			if c == '\n' && afterReturn {
				breaks[len(breaks)-1] = at
			} else if c == '\n' || c == '\r' || c == lineSeparator || c == paragraphSeparator {
				breaks = append(breaks, at)
			}
			afterReturn = c == '\r'
		}
	})
	return breaks
}

// line returns that of a position in the source, or zero.
func (s *script) line(position int) int {
	if s.firstLine == 0 || position < 0 {
		return 0
	}
	before, _ := slices.BinarySearch(s.breaks, int32(position))
	return s.firstLine + before
}
