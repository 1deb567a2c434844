package anyjit

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"sort"
	"strings"
	"time"
	"unicode"

	"github.com/unspool/unspool/internal/format/jitdump"
	"github.com/unspool/unspool/internal/rules/cfi"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// A dump is a jitdump. It keeps only where each record is, and reads those of the
// code that is sampled.
type dump struct {
	*process
	tail
	history
	lag
	header jitdump.Header
	// loads are by an entry's ref.
	loads []load
	// lines, by the address of their code, and unwinding wait for their load.
	lines     map[uint64]int64
	unwinding int64
	pieces    map[pieceKey]*piece

	// untimed is set if the records' times are of no use.
	untimed bool
	// Every record from before horizon has been read.
	horizon, formerHorizon time.Duration
	// unfinished is set if the file ends within a record, and closed if it says that it ends.
	unfinished, closed bool
}

// A load has the offsets of the records of one piece of code, or zeros.
type load struct{ code, lines, unwinding int64 }

type pieceKey struct {
	start uint64
	ref   int64
}

// findDump looks for the mapping by which a JIT shows perf its file. A child has
// that of its parent too, whose later records are not about it.
func findDump(p *process) protocol {
	pid, sure := p.origin.PID()
	var path string
	for m := range p.Mappings() {
		if named := jitdump.PID(m.Path); named != 0 && (named == pid || path == "" && !sure && !m.Inherited) {
			path = m.Path
		}
	}
	if path == "" {
		return nil
	}
	// The process has vouched for the file by mapping it.
	file, isThere := p.openFile(path)
	if file.File == nil {
		if !isThere {
			file.Doubt = fs.ErrNotExist
		}
		p.noteUnused(path, file.Doubt)
		return nil
	}
	return newDump(p, file)
}

func newDump(p *process, file vm.File) *dump {
	return &dump{process: p, tail: tail{File: file}, lines: map[uint64]int64{}, pieces: map[pieceKey]*piece{}}
}

func (d *dump) poll() bool {
	if d.broken {
		return false
	}
	from, offset, isFirst := len(d.entries), d.offset, d.polled == 0
	if d.begin() {
		// Its old records cannot be read any more.
		*d, from = *newDump(d.process, d.File), 0
		d.begin()
	}
	if d.offset > 0 || d.readHeader() {
		for d.readRecord() {
		}
	}
	// A writer may size its file first, and fill it later.
	rest := d.peek(jitdump.PrefixSize)
	d.unfinished = len(bytes.Trim(rest[:min(len(rest), jitdump.PrefixSize)], "\x00")) > 0
	d.date(from, d.process, d.Later)
	return isFirst || d.offset != offset
}

func (d *dump) readHeader() bool {
	if !d.has(jitdump.HeaderSize) {
		return false
	}
	var err error
	if d.header, err = jitdump.ParseHeader(d.window); err == nil && d.header.Size > lookahead {
		err = errors.New("its header is too long")
	}
	if err != nil {
		d.broken = true
		d.noteUnused(d.Name(), err)
	}
	if d.broken || !d.has(int64(d.header.Size)) {
		return false
	}
	d.skip(int64(d.header.Size))
	return true
}

// described is how much of a load, with its name and code, gives it an identity.
const described = 4096

// readRecord reports whether there was a whole one.
func (d *dump) readRecord() bool {
	if !d.has(jitdump.PrefixSize) {
		return false
	}
	r, ok := d.header.Prefix(d.window)
	if r.Size == 0 && r.Time == 0 || ok && !d.has(int64(r.Size)) {
		return false
	}
	if ok {
		r, ok = d.header.Parse(d.window[:min(r.Size, described)])
	}
	if !ok {
		d.abandon(d.process, "it is damaged")
		return false
	}
	e := entry{start: r.Addr, end: r.Addr + r.CodeSize}
	if (r.Kind == jitdump.Load || r.Kind == jitdump.Move) && !d.time(&e, r.Time) {
		d.abandon(d.process, "its times go backwards")
		return false
	}
	if !d.apply(r, e) {
		d.abandon(d.process, tooMany)
		return false
	}
	d.skip(int64(r.Size))
	return true
}

// time dates an entry by its record, if that can be done, and reports whether the
// record is sound.
func (d *dump) time(e *entry, stamp uint64) bool {
	// Threads take their times before their turns to write.
	const disorder = 10 * time.Second
	at, ok := d.origin.Time(stamp, d.header.CountsCycles)
	if ok = ok && at > 0 && !d.held; len(d.entries) == 0 {
		d.untimed = !ok
	}
	if d.untimed {
		return true
	}
	if !ok || at < d.horizon-disorder {
		d.horizon = d.formerHorizon // the last time may be the wrong one
		return false
	}
	d.formerHorizon, d.horizon = d.horizon, max(d.horizon, at)
	e.after, e.by = d.horizon-1, d.horizon
	d.late = d.late || d.following && d.polled-at > patience
	return true
}

// apply reports whether there was room.
func (d *dump) apply(r jitdump.Record, e entry) bool {
	const mostWaiting = 1 << 16
	d.closed = r.Kind == jitdump.Close
	switch r.Kind {
	case jitdump.Lines:
		if len(d.lines) == mostWaiting {
			clear(d.lines)
		}
		d.lines[r.Addr] = d.offset
	case jitdump.Unwinding:
		d.unwinding = d.offset
	case jitdump.Load:
		e.identity, e.ref = d.identity(r, d.window), int64(len(d.loads))
		d.loads, d.unwinding = append(d.loads, load{d.offset, d.lines[r.Addr], d.unwinding}), 0
		delete(d.lines, r.Addr)
		return d.add(e) && len(d.loads) < maxEntries
	case jitdump.Move:
		if old := d.newest(r.From); old != nil && old.identity != gone && old.end-old.start == r.CodeSize {
			e.identity, e.ref = identify(e.start, old.identity, nil), old.ref
			d.add(entry{start: old.start, end: old.end, after: e.after, by: e.by})
		}
		return d.add(e)
	default:
	}
	return true
}

func (d *dump) identity(r jitdump.Record, record []byte) uint64 {
	const nameAt = 56
	return identify(r.Addr, r.CodeSize, record[nameAt:min(r.Size, described)])
}

func (d *dump) judge(s *sighting) verdict {
	f := d.find(s)
	if d.untimed {
		if d.allowFor(&f, s); f.contested && d.stopped && d.Later {
			f.entry = d.byBytes(f.past, s)
		}
	}
	v := verdict{contested: f.contested, late: d.late}
	if f.entry == nil {
		return v
	}
	p := d.piece(f.entry)
	if p == nil {
		return v
	}
	if v.certain = !d.untimed && (s.last <= d.horizon || d.closed); !v.certain {
		// A record for other code may still be in the writer's buffer.
		shared, differing := compare(p.Bytes, s.near)
		if differing > 0 {
			p.overwritten = min(p.overwritten, s.first)
		}
		if v.contested = s.last >= p.overwritten; v.contested || shared == 0 && (d.unfinished || d.broken) {
			return v
		}
	}
	return verdict{piece: p, certain: v.certain, late: d.late && !v.certain}
}

// byBytes returns the only entry whose code is that of a sighting, or nil.
func (d *dump) byBytes(p *past, s *sighting) (found *entry) {
	const most = 1000
	if len(p.entries) > most {
		return nil
	}
	for _, i := range p.entries {
		e := &d.entries[i]
		if piece := d.piece(e); piece != nil {
			if shared, differing := compare(piece.Bytes, s.near); shared == 0 || differing > 0 {
				continue
			}
			if found != nil && found.identity != e.identity {
				return nil
			}
			found = e
		}
	}
	return found
}

// record returns up to limit bytes of the one at an offset, or nil.
func (d *dump) record(offset, limit int64) []byte {
	if offset == 0 {
		return nil
	}
	r, _ := d.header.Prefix(d.bytesAt(offset, jitdump.PrefixSize))
	return d.bytesAt(offset, min(int64(r.Size), limit))
}

// piece returns nil if the entry's record is no longer there.
func (d *dump) piece(e *entry) *piece {
	key := pieceKey{e.start, e.ref}
	if p, known := d.pieces[key]; known || e.identity == gone {
		return p
	}
	l, size := d.loads[e.ref], e.end-e.start
	r, ok := d.header.Parse(d.record(l.code, lookahead))
	if !ok || r.Kind != jitdump.Load || r.CodeSize != size {
		return nil
	}
	p := d.announced(string(r.Name), e.start, e.end)
	if d.pieces[key] = p; size <= maxCode {
		p.keep(d.bytesAt(l.code+int64(r.Size)-int64(size), int64(size)))
	}
	if lines := d.header.Lines(d.record(l.lines, maxCode), size); lines != nil {
		p.positions = func(addr uint64) []vm.Position { return []vm.Position{d.position(p, lines, addr)} }
	}
	if frames, offset := d.header.EHFrame(d.record(l.unwinding, maxCode), size); frames != nil {
		table := cfi.EHFrame(d.Arch(), cfi.Section{Data: frames, Addr: p.Addr + offset, Text: p.Addr}, cfi.Section{})
		p.table = func(pc unwind.PC) unwind.Rule {
			rule, _ := table.Rule(pc.Lookup())
			return rule
		}
	}
	return p
}

func (d *dump) position(p *piece, lines []jitdump.Line, addr uint64) vm.Position {
	function := p.code.Function
	next := sort.Search(len(lines), func(i int) bool { return lines[i].Offset > addr-p.Addr })
	if next == 0 {
		return vm.Position{Function: function, File: function.File, Line: function.Line}
	}
	line := lines[next-1]
	isRubbish := func(r rune) bool { return r == unicode.ReplacementChar || unicode.IsControl(r) }
	switch {
	case !d.header.FromV8 || !strings.ContainsFunc(line.File, isRubbish):
		return vm.Position{Function: function, File: line.File, Line: line.Number}
	case line.File == lines[0].File:
		return vm.Position{Function: function, File: function.File, Line: line.Number}
	}
	return vm.Position{Function: function} // it is a line of some inlined function's file
}

func (d *dump) close() {
	if d.unfinished && !d.broken {
		d.Note(fmt.Sprintf("%s ends within a record, so the latest generated code may have no names", d.Name()))
	}
	if d.untimed && !d.following && !d.stopped {
		d.Note(fmt.Sprintf("%s is on another clock than the samples, so addresses that were reused have no names; record with perf record -k mono", d.Name()))
	}
	_ = d.Close()
}
