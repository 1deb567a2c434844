package perffile

import (
	"bufio"
	"cmp"
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/unspool/unspool/internal/format/perfevent"
	"github.com/unspool/unspool/internal/mapped"
	"github.com/unspool/unspool/internal/wire"
)

// The records that perf adds to the kernel's, from its lib/perf/event.h.
const (
	recordAttr        = 64
	recordTracingData = 66
	recordBuildID     = 67
	recordRound       = 68
	recordAuxTrace    = 71
	recordEventUpdate = 78
	recordTimeConv    = 79
	recordFeature     = 80
	recordCompressed  = 81
	recordCompressed2 = 83
)

var errCut = errors.New("the recording did not finish, or the file was cut short")

// A stream yields records, from memory that lasts or else from a reader.
type stream struct {
	bigEndian bool
	memory    []byte
	reader    *bufio.Reader
	at        int64
	// ahead maps the file's pages before they are needed.
	ahead *mapped.Scan
}

// streamBuffer holds several records of the largest size.
const streamBuffer = 256 << 10

func (s *stream) peek(size int) ([]byte, error) {
	if s.reader == nil {
		if rest := s.memory[s.at:]; len(rest) < size {
			return rest, io.EOF
		}
		return s.memory[s.at:][:size], nil
	}
	return s.reader.Peek(size)
}

func (s *stream) skip(size uint64) {
	if s.reader == nil {
		size = min(size, uint64(len(s.memory))-uint64(s.at))
		s.ahead.Reached(int(s.at))
	} else {
		_, _ = s.reader.Discard(int(min(size, 1<<31-1)))
	}
	s.at += int64(size)
}

// next returns io.EOF at the end. A reader's record lasts until the next call.
func (s *stream) next() (kind uint32, record []byte, err error) {
	header, err := s.peek(perfevent.HeaderSize)
	if len(header) == 0 {
		return 0, nil, err
	}
	r := wire.At(header, 0, s.bigEndian)
	kind, _, size := r.U32(), r.U16(), int(r.U16())
	if err == nil && (size < perfevent.HeaderSize || kind == 0 || kind > 1<<10) {
		return 0, nil, damaged(s.at)
	}
	if record, err = s.peek(max(size, perfevent.HeaderSize)); errors.Is(err, io.EOF) {
		return 0, nil, errCut
	} else if err != nil {
		return 0, nil, err
	}
	s.skip(uint64(size))
	// These are followed by data that their size does not count.
	if r = wire.At(record, perfevent.HeaderSize, s.bigEndian); kind == recordTracingData {
		s.skip((uint64(r.U32()) + 7) &^ 7)
		return kind, nil, nil
	} else if kind == recordAuxTrace {
		s.skip(r.U64())
		return kind, nil, nil
	}
	return kind, record, nil
}

// each calls visit for every record, the compressed ones included. It says
// whether the record's memory lasts.
func (s *stream) each(visit func(kind uint32, record []byte, lasts bool) error) error {
	packed := &unpacker{outer: s, visit: visit}
	if err := packed.fill(); err != nil {
		return endOf(err)
	}
	// All compressed records are pieces of one stream, which perf never ends.
	const largestWindow = 1 << 27
	decoder, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(largestWindow))
	if err != nil {
		return err
	}
	defer decoder.Close()
	inner := stream{bigEndian: s.bigEndian, reader: bufio.NewReaderSize(unended{decoder}, streamBuffer)}
	for {
		kind, record, err := inner.next()
		if err == nil {
			err = visit(kind, record, false)
		}
		if err != nil {
			return cmp.Or(endOf(packed.err), endOf(err))
		}
	}
}

func endOf(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

type unended struct{ io.Reader }

func (u unended) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

// An unpacker reads the contents of compressed records, and visits the others on
// its way. The decoder asks for more only when all before has been visited.
type unpacker struct {
	outer *stream
	visit func(kind uint32, record []byte, lasts bool) error
	data  []byte
	err   error
}

func (u *unpacker) fill() error {
	for len(u.data) == 0 && u.err == nil {
		kind, record, err := u.outer.next()
		r := wire.At(record, perfevent.HeaderSize, u.outer.bigEndian)
		switch u.err = err; {
		case err != nil:
		case kind == recordCompressed:
			u.data = r.Bytes(uint64(r.Len()))
		case kind == recordCompressed2:
			u.data = r.Bytes(r.U64())
		default:
			u.err = u.visit(kind, record, u.outer.reader == nil)
		}
	}
	return u.err
}

func (u *unpacker) Read(p []byte) (int, error) {
	if err := u.fill(); err != nil {
		return 0, err
	}
	n := copy(p, u.data)
	u.data = u.data[n:]
	return n, nil
}
