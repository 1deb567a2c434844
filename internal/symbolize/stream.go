// Package symbolize answers a stream of addresses with their names.
package symbolize

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/unspool/unspool/image"
)

// A Symbolizer names the addresses of one binary, on every core.
type Symbolizer struct {
	image    *image.Image
	out      io.Writer
	printers []printer
}

// New returns a Symbolizer that writes to out.
func New(im *image.Image, format Format, out io.Writer) *Symbolizer {
	s := &Symbolizer{image: im, out: out, printers: make([]printer, runtime.GOMAXPROCS(0))}
	shared := newSpellings(format)
	for i := range s.printers {
		s.printers[i] = printer{image: im, format: format, spellings: shared}
	}
	return s
}

// Stream reads one address a line. It answers all that it has read before it
// waits for more, so another program can hold a conversation with it. A line
// that is no address ends it; unit is what the message calls a line.
func (s *Symbolizer) Stream(input io.Reader, unit string) error {
	const bufferSize = 256 << 10
	waits := &waitingReader{Reader: bufio.NewReaderSize(input, bufferSize)}
	lines := bufio.NewScanner(transform.NewReader(waits, unicode.BOMOverride(transform.Nop)))
	var batch []image.Addr
	waits.beforeWaiting = func() error {
		err := s.answer(batch)
		batch = batch[:0]
		return err
	}
	for number := 1; lines.Scan(); number++ {
		text := bytes.TrimSpace(lines.Bytes())
		if len(text) == 0 || waits.failed {
			continue
		}
		digits := bytes.TrimPrefix(bytes.TrimPrefix(text, []byte("0x")), []byte("0X"))
		addr, err := strconv.ParseUint(string(digits), 16, 64)
		if err != nil {
			return errors.Join(s.answer(batch), fmt.Errorf("%s %d: %.40q is not a 64-bit address in hex, such as 0x401136", unit, number, text))
		}
		batch = append(batch, image.Addr(addr))
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return errors.New("the input has a line of more than 64 KB; give one address a line")
	} else if err != nil {
		return err
	}
	return s.answer(batch)
}

// A waitingReader calls beforeWaiting ahead of each read that could block.
type waitingReader struct {
	*bufio.Reader
	beforeWaiting func() error
	failed        bool
}

func (r *waitingReader) Read(p []byte) (int, error) {
	if r.Buffered() == 0 {
		if err := r.beforeWaiting(); err != nil {
			r.failed = true
			return 0, err
		}
	}
	return r.Reader.Read(p)
}

// answer prints addrs in order. Each core takes the next share of them, and
// waits for its turn to write.
func (s *Symbolizer) answer(addrs []image.Addr) error {
	const share = 512
	s.image.Prepare(addrs)
	shares := slices.Collect(slices.Chunk(addrs, share))
	turns := make([]chan error, len(shares)+1)
	for i := range turns {
		turns[i] = make(chan error, 1)
	}
	turns[0] <- nil
	var workers sync.WaitGroup
	for first := range min(len(s.printers), len(shares)) {
		workers.Go(func() {
			for i := first; i < len(shares); i += len(s.printers) {
				text := s.printers[first].print(shares[i])
				err := <-turns[i]
				if err == nil {
					_, err = s.out.Write(text)
				}
				turns[i+1] <- err
			}
		})
	}
	workers.Wait()
	return <-turns[len(shares)]
}
