package anyjit

import (
	"bytes"
	"fmt"
	"time"

	"github.com/unspool/unspool/internal/format/perfmap"
)

// A perfMap has no times and no code. A line is dated by when it was seen, and
// its code is copied from the process when it is first sampled.
type perfMap struct {
	*process
	tail
	history
	lag
	// pieces are by line, as the same one can come again for other bytes.
	pieces map[mapKey]*mapPiece
	// grown is when the last poll began that found a line.
	grown time.Duration
	// unfinished is the length of a last line that has no end yet, and pending what
	// that says so far.
	unfinished int
	pending    perfmap.Line
	skipped    bool
	// reuses is set once a sampled address has had other code.
	reuses bool
}

type mapKey struct {
	identity uint64
	ref      int64
}

type mapPiece struct {
	*piece
	// copied is when its bytes were, and patched is as overwritten, for a few of them.
	copied, patched time.Duration
}

func findMap(p *process) protocol {
	pid, _ := p.origin.PID()
	path := perfmap.Path(pid)
	file, isThere := p.openFile(path)
	switch {
	case !isThere:
		return nil
	case file.Doubt == nil:
		return &perfMap{process: p, tail: tail{File: file}, pieces: map[mapKey]*mapPiece{}}
	case file.File != nil:
		_ = file.Close()
	}
	p.noteUnused(path, file.Doubt)
	return nil
}

func (m *perfMap) poll() bool {
	if m.broken {
		return false
	}
	from, isFirst := len(m.entries), m.polled == 0
	m.begin() // the lines of a file that is written anew are only newer ones
	offset := m.offset
	for m.readLine() {
	}
	// A buffer is flushed in whole blocks, and the rest of a line follows much later.
	const block = 1024
	if rest := len(m.window); rest > 0 && ((m.offset+int64(rest))%block == 0 || offset == m.offset && rest == m.unfinished && m.looked-m.grown > patience) {
		m.late = m.dialect == nil // any write can be caught at the end of a page
	}
	m.unfinished = len(m.window)
	m.pending, _ = perfmap.Parse(m.window)
	if m.date(from, m.process, m.Later); len(m.entries) > from || isFirst {
		m.grown = m.looked
	}
	return isFirst || len(m.entries) > from
}

// nextLine returns nil if the window has no whole one.
func nextLine(window []byte) []byte { return window[:bytes.IndexByte(window, '\n')+1] }

// readLine reports whether there was a whole one.
func (m *perfMap) readLine() bool {
	text := nextLine(m.window)
	if len(text) == 0 {
		if text = nextLine(m.peek(lookahead)); len(text) == 0 {
			if len(m.window) == lookahead {
				m.abandon(m.process, "a line has no end")
			}
			return false
		}
	}
	line, ok := perfmap.Parse(text)
	if m.skipped = m.skipped || !ok && len(bytes.TrimSpace(text)) > 0; ok &&
		!m.add(entry{start: line.Start, end: line.End, identity: identify(line.Start, line.End, line.Name), ref: m.offset,
			early: m.dialect != nil && m.dialect.RunsEarly(line.Name)}) {
		m.abandon(m.process, tooMany)
		return false
	}
	m.skip(int64(len(text)))
	return true
}

func (m *perfMap) judge(s *sighting) verdict {
	f := m.find(s)
	if m.dialect != nil && f.entry == nil && f.next != nil && f.next.after-s.last > patience {
		f.next = nil // no buffer has held that line, so it is of other code
	}
	m.allowFor(&f, s)
	if next := f.next; f.entry != nil && next != nil && next.early && next.identity != f.entry.identity && next.after-s.last < patience {
		f.entry, f.contested = nil, true
	}
	m.reuses = m.reuses || f.mixed
	v := verdict{contested: f.contested, late: m.late}
	if f.entry == nil {
		return v
	}
	if v.contested = m.mayLackLine(s); v.contested {
		return v
	}
	p := m.piece(&f)
	if p == nil {
		return v
	}
	// Other bytes are either a patch, or other code whose line is still to come. A
	// patch is small, and no line follows it, though the writer has gone on.
	shared, differing := compare(p.Bytes, s.near)
	if p.Data == nil {
		shared, differing = compare(p.within(s.place.near), s.near)
	}
	if differing > shared/4 && f.entry != f.next {
		p.overwritten, m.reuses = min(p.overwritten, s.first), true
	} else if differing > 0 && f.entry != f.next {
		p.patched = min(p.patched, s.first)
	}
	wentOn := m.grown > p.copied && m.unfinished == 0 && f.next == nil
	if v.contested = differing > shared/4 || s.last >= p.overwritten || s.last >= p.patched && !wentOn; !v.contested {
		v.piece = p.piece
	}
	return v
}

// mayLackLine reports whether there is reason to think that the line of a sighting
// is in the part of the map that has not been read.
func (m *perfMap) mayLackLine(s *sighting) bool {
	if m.unfinished == 0 && !m.broken || s.last <= m.entries[len(m.entries)-1].after {
		return false
	}
	return m.pending.Start <= s.addr() && s.addr() < m.pending.End || m.reuses && (m.late || m.broken)
}

// piece returns nil if the line is no longer there, or has no name.
func (m *perfMap) piece(f *finding) *mapPiece {
	e := *f.entry
	key := mapKey{e.identity, e.ref}
	if p, known := m.pieces[key]; known {
		return p
	}
	m.pieces[key] = nil
	const usual = 256
	for _, size := range []int{usual, lookahead} {
		text := make([]byte, size)
		n, _ := m.ReadAt(text, e.ref)
		if line, ok := perfmap.Parse(nextLine(text[:n])); ok && len(line.Name) > 0 && identify(line.Start, line.End, line.Name) == e.identity {
			m.pieces[key] = &mapPiece{m.announced(string(line.Name), e.start, e.end), m.Now(), never}
			m.copyCode(m.pieces[key].piece, f)
			break
		}
	}
	return m.pieces[key]
}

// copyCode keeps the bytes that the process has now, unless a later line is for them.
func (m *perfMap) copyCode(p *piece, f *finding) {
	code := m.read(p.code.Start, p.code.End, maxCode)
	if code == nil || m.entries[f.entries[len(f.entries)-1]].identity != f.entry.identity {
		return
	}
	// The last poll may be long ago.
	unread := make([]byte, lookahead)
	n, _ := m.ReadAt(unread, m.offset)
	for text := range bytes.Lines(unread[:n]) {
		if line, ok := perfmap.Parse(text); ok && line.Start < p.code.End && p.code.Start < line.End {
			return
		}
	}
	p.keep(code)
}

func (m *perfMap) close() {
	if m.skipped {
		m.Note(fmt.Sprintf("%s has lines that are not START SIZE NAME, which were skipped; a name ends at its first newline", m.Name()))
	}
	if m.unfinished > 0 && !m.broken {
		m.Note(fmt.Sprintf("%s ends within a line, so the latest generated code may have no names", m.Name()))
	}
	_ = m.Close()
}
