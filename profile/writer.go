package profile

import (
	"encoding/binary"
	"io"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
)

// A Writer writes a profile as it is recorded. What has been flushed is a
// readable profile, whatever happens next. It is safe for concurrent use, and
// only Flush and Close wait for the output.
//
// An ID passed to a Writer must be one that it returned.
type Writer struct {
	mu     sync.Mutex
	tables *Profile // without samples and code bytes
	// A long recording has no end of these, so only a tallier keeps the first two.
	processes ProcessID
	threads   ThreadID
	mappings  MappingID
	totals    tallies
	strings   map[string]uint64
	last      Sample
	block     []byte
	full      [][]byte
	spare     []byte
	filter    *Filter // set if there is no output

	flushing sync.Mutex
	out      io.Writer
	encoder  *zstd.Encoder
	packed   []byte
	err      error
}

// NewWriter starts a profile, and flushes its header.
func NewWriter(out io.Writer, h Header) (*Writer, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(128<<10), zstd.WithAllLitEntropyCompression(true))
	if err != nil {
		return nil, err
	}
	w := &Writer{tables: newProfile(), strings: map[string]uint64{"": 0}, out: out, encoder: encoder}
	w.tables.Header = h
	w.packed = binary.LittleEndian.AppendUint32([]byte(magic), Version)
	fields := []uint64{zigzag(h.Start.UnixNano()), w.text(h.Arch), w.text(h.Event), w.text(string(h.Unit)), uint64(h.Rate), bit(h.Kernel), uint64(len(h.Command))}
	for _, arg := range h.Command {
		fields = append(fields, w.text(arg))
	}
	w.record(recordHeader, fields...)
	w.SetSampler(h.Sampler)
	return w, w.Flush()
}

// NewTallier returns a Writer that writes no file, and whose memory does not grow
// with the number of samples. Its Close returns the totals, by thread, of the
// samples that pass a filter.
func NewTallier(h Header, f Filter) *Writer {
	w := &Writer{tables: newProfile(), filter: &f}
	w.tables.Header = h
	return w
}

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func (w *Writer) record(kind byte, fields ...uint64) {
	if w.filter != nil {
		return
	}
	if len(w.block) >= fullBlockSize {
		w.full, w.block = append(w.full, w.block), nil
	}
	w.block = append(w.block, kind)
	for _, field := range fields {
		w.block = binary.AppendUvarint(w.block, field)
	}
}

func (w *Writer) text(s string) uint64 {
	id, known := w.strings[s]
	if !known && w.filter == nil {
		id = uint64(len(w.strings))
		w.strings[s] = id
		s = s[:min(len(s), maxStringSize)]
		w.record(recordString, uint64(len(s)))
		w.block = append(w.block, s...)
	}
	return id
}

// AddModule adds a Module.
func (w *Writer) AddModule(m Module) ModuleID {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordModule, w.text(m.Path), w.text(m.BuildID), uint64(m.Kind))
	return add[ModuleID](&w.tables.Modules, m)
}

// AddFunction adds a Function. Its Pieces follow from the Locations.
func (w *Writer) AddFunction(f Function) FunctionID {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordFunction, w.text(f.Symbol), uint64(f.Module), w.text(f.File), uint64(f.Line))
	f.Pieces = nil
	return add[FunctionID](&w.tables.Functions, f)
}

// SetSymbol gives a Function a better name than it was added with.
func (w *Writer) SetSymbol(id FunctionID, symbol string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordFunctionSymbol, uint64(id), w.text(symbol))
	w.tables.Functions[id].Symbol = symbol
}

// AddCode adds Code. Its Bytes are given by SetBytes.
func (w *Writer) AddCode(c Code) CodeID {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordCode, uint64(c.Function), w.text(c.Symbol), c.Start, c.End-c.Start)
	c.Bytes = nil
	id := add[CodeID](&w.tables.Code, c)
	if c.Tier != "" {
		w.record(recordCodeTier, uint64(id), w.text(c.Tier))
	}
	return id
}

// KeepsBytes reports whether SetBytes has any effect.
func (w *Writer) KeepsBytes() bool { return w.filter == nil }

// SetBytes stores the instructions of some Code, unless they are more than
// MaxCodeBytes.
func (w *Writer) SetBytes(id CodeID, instructions []byte) {
	if len(instructions) > MaxCodeBytes || !w.KeepsBytes() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordCodeBytes, uint64(id), uint64(len(instructions)))
	w.block = append(w.block, instructions...)
}

// AddLocation adds a Location. Its Code and Frames are given by SetFrames, so
// that samples need not wait for names.
func (w *Writer) AddLocation(loc Location) LocationID {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordLocation, uint64(loc.Module), loc.PC.Addr, bit(loc.PC.Returning), uint64(loc.Method))
	loc.Code, loc.Frames = 0, nil
	return add[LocationID](&w.tables.Locations, loc)
}

// SetFrames names a Location, or names it better. The Writer keeps frames.
func (w *Writer) SetFrames(id LocationID, code CodeID, frames []Frame) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fields := append(make([]uint64, 0, 32), uint64(id), uint64(code), uint64(len(frames)))
	for _, f := range frames {
		fields = append(fields, uint64(f.Function), w.text(f.File), uint64(f.Line))
	}
	w.record(recordLocationFrames, fields...)
	w.tables.Locations[id].Code, w.tables.Locations[id].Frames = code, frames
}

// AddStack adds a Stack.
func (w *Writer) AddStack(s Stack) StackID {
	w.mu.Lock()
	defer w.mu.Unlock()
	id := add[StackID](&w.tables.Stacks, s)
	w.record(recordStack, uint64(id-s.Parent), uint64(s.Location))
	return id
}

// AddProcess adds a Process.
func (w *Writer) AddProcess(p Process) ProcessID {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordProcess, uint64(p.PID), w.text(p.Name))
	if w.processes++; w.filter != nil {
		w.tables.Processes = append(w.tables.Processes, p)
	}
	return w.processes
}

// AddThread adds a Thread.
func (w *Writer) AddThread(t Thread) ThreadID {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordThread, uint64(t.Process), uint64(t.TID), w.text(t.Name))
	if w.threads++; w.filter != nil {
		w.tables.Threads = append(w.tables.Threads, t)
	}
	return w.threads
}

// RenameThread changes the name of a Thread.
func (w *Writer) RenameThread(id ThreadID, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordThreadName, uint64(id), w.text(name))
	if w.filter != nil {
		w.tables.Threads[id].Name = name
	}
}

// AddMapping adds a Mapping. Its Until is given by EndMapping.
func (w *Writer) AddMapping(m Mapping) MappingID {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordMapping, uint64(m.Process), uint64(m.Module), m.Start, m.End-m.Start, m.Bias, uint64(m.Since))
	w.mappings++
	return w.mappings
}

// EndMapping says when a Mapping's code went away.
func (w *Writer) EndMapping(id MappingID, until time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordMappingEnd, uint64(id), uint64(until))
}

// AddSample adds a Sample.
func (w *Writer) AddSample(s Sample) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordSample, zigzag(int64(s.Time-w.last.Time)), zigzag(int64(s.Weight-w.last.Weight)),
		uint64(s.Thread), zigzag(int64(s.Stack)-int64(w.last.Stack)), uint64(s.Stop))
	if w.last = s; w.filter == nil {
		s.Thread = 0
	} else if !w.filter.spans(s.Time) {
		return
	}
	w.totals.add(&s)
}

// SetProgress says how far the recording has got.
func (w *Writer) SetProgress(p Progress) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordProgress, uint64(p.Duration), p.Lost)
	w.tables.Progress = p
}

// SetSampler changes the Sampler of the Header.
func (w *Writer) SetSampler(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordSampler, w.text(name))
	w.tables.Sampler = name
}

// AddNote adds to the profile's Notes.
func (w *Writer) AddNote(note string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record(recordNote, w.text(note))
	w.tables.Notes = append(w.tables.Notes, note)
}

// Flush writes out all that has been added. After an error it writes nothing
// more, and keeps returning that error.
func (w *Writer) Flush() error {
	w.flushing.Lock()
	defer w.flushing.Unlock()
	w.mu.Lock()
	blocks := append(w.full, w.block) //nolint:gocritic // w.full is given up on the next line
	w.full, w.block = nil, w.spare
	w.mu.Unlock()

	for _, block := range blocks {
		if len(block) > 0 && w.err == nil {
			start := len(w.packed) // past the file's header, the first time
			w.packed = w.encoder.EncodeAll(block, append(w.packed, 0, 0, 0, 0))
			binary.LittleEndian.PutUint32(w.packed[start:], uint32(len(w.packed)-start-4))
			_, w.err = w.out.Write(w.packed)
			w.packed = w.packed[:0]
		}
	}
	w.spare = blocks[0][:0]
	return w.err
}

// Close marks the profile as finished and flushes it. It does not close the
// output. It returns the profile without its samples, tasks, mappings and code bytes,
// and the totals of those samples over all threads, which is enough for a summary.
func (w *Writer) Close() (*Profile, []Tally, error) {
	w.mu.Lock()
	w.record(recordEnd)
	w.tables.complete()
	w.mu.Unlock()
	if w.filter != nil {
		return w.tables, w.tables.keep(w.totals.list, *w.filter), nil
	}
	return w.tables, w.totals.list, w.Flush()
}
