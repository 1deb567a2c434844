// Package perffile reads perf.data, in file or pipe mode, as a source of events.
// The format is that of perf's Documentation/perf.data-file-format.txt.
package perffile

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/perfevent"
	"github.com/unspool/unspool/internal/mapped"
	"github.com/unspool/unspool/internal/rootfs"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/profile"
)

// Options say what to read, and where the recorded binaries are.
type Options struct {
	// Event is the name of one, or "" for the first.
	Event   string
	Sysroot string
	Loader  *image.Loader
	// Begin is called once, before any event. Its Arch is nil if stacks cannot be
	// walked. The Host lasts until the Reader is closed.
	Begin func(profile.Header, *arch.Arch, source.Host) (source.Sink, error)
}

// A Reader reads one file.
type Reader struct {
	// Unfinished says, after Read, why the file ends early. What came before is whole.
	Unfinished error

	options Options
	facts
	host   *host
	sink   source.Sink
	byID   map[uint64]*event
	sorter sorter
	event  source.Event
	// Records without a time take that of the one before.
	firstTime, lastTime time.Duration
	lost, lostLately    uint64
	sinceTick           int
}

// NewReader returns a Reader, which must be closed.
func NewReader(o Options) (r *Reader, err error) {
	r = &Reader{options: o, facts: facts{buildIDs: map[string]string{}}}
	r.sorter.deliver = r.deliver
	r.host, err = newHost(&r.facts, o.Sysroot, o.Loader)
	return r, err
}

// Close closes the binaries.
func (r *Reader) Close() { r.host.close() }

// Read reads a file, of which in has read nothing but may have buffered some.
func (r *Reader) Read(file *os.File, in *bufio.Reader) (err error) {
	start, _ := in.Peek(pipeHeaderSize)
	r.bigEndian = strings.HasPrefix(string(start), magicBig)
	header := r.reader(start)
	header.Skip(uint64(MagicSize))
	isPipeMode := header.U64() == pipeHeaderSize

	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		r.began, r.ended, r.owner = created(file), info.ModTime(), rootfs.Owner(file)
	} else {
		if isPipeMode {
			_, _ = in.Discard(pipeHeaderSize)
			return r.readRecords(&stream{bigEndian: r.bigEndian, reader: bufio.NewReaderSize(in, streamBuffer)})
		}
		// What the records mean is at the end.
		if file, err = spool(in); err != nil {
			return err
		}
		defer file.Close()
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	data, err := mapped.File(file, int(size))
	if err != nil {
		return err
	}
	defer mapped.Free(data) //nolint:errcheck // nothing was written
	fault := mapped.Guard(func() { err = r.readMapped(data, isPipeMode) })
	return cmp.Or(fault, err)
}

func spool(in io.Reader) (*os.File, error) {
	file, err := os.CreateTemp("", "unspool-perf-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name())
	if _, err := io.Copy(file, in); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (r *Reader) readMapped(data []byte, isPipeMode bool) (err error) {
	records, cut := data[min(pipeHeaderSize, len(data)):], false
	if !isPipeMode {
		if records, cut, err = r.readHeader(data); err != nil {
			return err
		}
	}
	ahead := mapped.NewScan(data)
	defer ahead.Close()
	if err = r.readRecords(&stream{bigEndian: r.bigEndian, memory: records, ahead: ahead}); cut {
		r.Unfinished = cmp.Or(r.Unfinished, errCut)
	}
	return err
}

func (r *Reader) readRecords(s *stream) error {
	var failure error
	r.Unfinished = s.each(func(kind uint32, record []byte, lasts bool) error {
		if kind >= recordAttr {
			r.ownRecord(kind, record)
		} else if failure = r.begin(); failure == nil {
			r.kernelRecord(kind, record, lasts)
		}
		return failure
	})
	if failure = cmp.Or(failure, r.begin()); failure != nil {
		return failure
	}
	r.sorter.finish()
	if others := r.others(); others != "" {
		r.sink.Handle(&source.Event{Kind: source.Noted, Name: others})
	}
	r.sink.Idle()
	// Newer versions of perf count each loss twice: as it happens, and at the end.
	r.sink.Tick(max(r.lost, r.lostLately))
	return nil
}

// ownRecord reads one that perf made. In pipe mode, these hold the header.
func (r *Reader) ownRecord(kind uint32, record []byte) {
	body := r.reader(record)
	body.Skip(perfevent.HeaderSize)
	switch kind {
	case recordAttr:
		size := body
		size.Skip(4)
		if attr := body.Bytes(uint64(size.U32())); r.sink == nil {
			r.addEvent(attr, body.Bytes(uint64(body.Len())))
		}
	case recordFeature:
		r.readFeature(int(min(body.U64(), 255)), body.Bytes(uint64(body.Len())))
	case recordBuildID:
		r.readBuildID(record)
	case recordEventUpdate:
		const updatesName = 2
		what, id := body.U64(), body.U64()
		for _, e := range r.events {
			if what == updatesName && slices.Contains(e.ids, id) {
				e.name = cmp.Or(padded(body.Data[body.Pos:]), e.name)
			}
		}
	case recordTimeConv:
		r.cycles = cycleClock{body.U64(), body.U64(), body.U64()}
	case recordRound:
		r.sorter.endRound()
	}
}

func (r *Reader) begin() error {
	if r.sink != nil {
		return nil
	}
	if len(r.events) == 0 {
		return errHeader
	}
	first, err := r.choose(r.options.Event)
	if err != nil {
		return err
	}
	var registers *perfevent.RegisterSet
	a := r.arch(first)
	if a != nil {
		registers = perfevent.RegistersOf(a)
	}
	r.byID = map[uint64]*event{}
	for _, e := range r.events {
		e.decoder = perfevent.NewDecoder(e.format, registers)
		for _, id := range e.ids {
			r.byID[id] = e
		}
	}
	header := profile.Header{
		Command: r.command, Start: time.Unix(0, r.wallClock), Arch: cmp.Or(r.machine, "unknown"),
		Event: first.shortName(), Unit: first.unit(), Rate: int(min(first.rate, 1e9)), Kernel: first.flags&flagNoKernel == 0,
	}
	if a != nil {
		header.Arch = a.Name
	}
	r.sink, err = r.options.Begin(header, a, r.host)
	return err
}

// eventOf finds the id where the first event has it, as perf keeps it in one place
// for all. Records that perf made up have none.
func (r *Reader) eventOf(record []byte) *event {
	if len(r.events) > 1 {
		if e := r.byID[r.events[0].decoder.ID(record)]; e != nil {
			return e
		}
	}
	return r.events[0]
}

func (r *Reader) kernelRecord(kind uint32, record []byte, lasts bool) {
	e := r.eventOf(record)
	switch kind {
	case perfevent.RecordLost:
		r.lost += e.decoder.Lost(record)
		return
	case perfevent.RecordLostSamples:
		r.lostLately += e.decoder.Lost(record)
		return
	case perfevent.RecordSample:
		if e.samples++; !e.chosen {
			return
		}
	case perfevent.RecordMmap, perfevent.RecordMmap2, perfevent.RecordComm, perfevent.RecordFork, perfevent.RecordExit:
	default:
		return
	}
	w := waiting{time: e.decoder.Time(record), decoder: e.decoder}
	if w.time <= 0 {
		w.time = r.lastTime
	}
	r.firstTime = cmp.Or(r.firstTime, w.time)
	r.span = max(r.span, w.time-r.firstTime)
	if r.lastTime = w.time; lasts {
		w.record = record
	} else if e.decoder.Decode(record, &r.event) {
		w.copied = r.event.Clone()
	} else {
		return
	}
	r.sorter.add(w)
}

func (r *Reader) deliver(w *waiting) {
	e := w.copied
	if e == nil {
		if e = &r.event; !w.decoder.Decode(w.record, e) {
			return
		}
	}
	madeUp := e.Time <= 0 // for what was running already
	switch e.Time, e.KeepsCode = w.time, false; {
	case e.Kind == source.Mapped && e.PID == -1:
		r.host.mapKernel(&e.Mapping)
		return
	case e.Kind == source.Execed && !madeUp:
		r.host.launched[e.PID] = true
	case e.Kind == source.Renamed && e.PID == e.TID && (madeUp || r.events[0].flags&flagMarksExec == 0):
		e.Kind, e.KeepsCode = source.Execed, true
	case e.Kind == source.Mapped && w.time < r.sorter.delivered && !madeUp:
		r.sink.Handle(&source.Event{Kind: source.Noted, Name: fmt.Sprintf("the file's records are too far out of order, so some samples may lack %s", e.Mapping.Path)})
	}
	r.sink.Handle(e)
	// This lets names be looked up while stacks are walked.
	const eventsPerTick = 1024
	if r.sinceTick++; r.sinceTick%eventsPerTick == 0 {
		r.sink.Idle()
		r.sink.Tick(r.lost)
	}
}
