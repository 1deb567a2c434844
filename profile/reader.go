package profile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// Errors that Read can wrap.
var (
	ErrNotProfile = errors.New("not an unspool profile")
	ErrNewer      = errors.New("written by a newer unspool")
)

// maxExpansion bounds how much larger a whole file may get by decompression,
// past its first block. Real profiles grow less than 10 times.
const maxExpansion = 1000

// Open reads the profile in a file.
func Open(path string) (*Profile, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	p, err := Read(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

// Read reads a profile. One that is cut short or damaged is read up to that
// point, which its Unfinished field then describes.
func Read(input io.Reader) (*Profile, error) {
	in := bufio.NewReaderSize(input, 64<<10)
	if err := readPreamble(in); err != nil {
		return nil, err
	}
	unpacker, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxBlockSize))
	if err != nil {
		return nil, err
	}
	defer unpacker.Close()

	d := decoder{p: newProfile(), strings: []string{""}}
	var packed bytes.Buffer
	var block []byte
	var stored, unpacked int64
	for !d.ended && err == nil {
		if err = readBlock(in, &packed); err != nil {
			break
		}
		block, err = unpacker.DecodeAll(packed.Bytes(), block[:0])
		if err != nil || !d.decode(block) {
			err = fmt.Errorf("the file is damaged after byte %d", stored)
		}
		stored, unpacked = stored+4+int64(packed.Len()), unpacked+int64(len(block))
		if unpacked > maxBlockSize+maxExpansion*stored {
			return nil, fmt.Errorf("the file expands more than %d times, which no real profile does", maxExpansion)
		}
	}
	if !d.started {
		return nil, cmp.Or(err, errors.New("the profile has no header"))
	}
	d.p.Unfinished = err
	d.p.Duration = max(d.p.Duration, d.last.Time)
	d.p.complete()
	return d.p, nil
}

func readPreamble(in *bufio.Reader) error {
	start, err := in.Peek(len(magic) + 4)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case len(start) == 0:
		return fmt.Errorf("%w: the file is empty", ErrNotProfile)
	case bytes.HasPrefix(start, []byte("\x7fELF")):
		return fmt.Errorf("%w but a program; to profile it, use unspool record", ErrNotProfile)
	case bytes.HasPrefix(start, []byte("PERFILE2")):
		return fmt.Errorf("%w but a perf.data file; unspool export --format unspool converts it", ErrNotProfile)
	case err != nil || !bytes.HasPrefix(start, []byte(magic)):
		return ErrNotProfile
	}
	if version := binary.LittleEndian.Uint32(start[len(magic):]); version > Version {
		return fmt.Errorf("%w, in format %d; this one reads up to format %d, so upgrade it", ErrNewer, version, Version)
	}
	_, err = in.Discard(len(start))
	return err
}

var errCut = errors.New("the recording did not finish, or the file was cut short")

func readBlock(in io.Reader, packed *bytes.Buffer) error {
	var size uint32
	err := binary.Read(in, binary.LittleEndian, &size)
	if err == nil {
		if size == 0 || size > maxBlockSize {
			return errors.New("the file is damaged: a block has an impossible size")
		}
		packed.Reset()
		_, err = io.CopyN(packed, in, int64(size))
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errCut
	}
	return err
}

// A decoder adds records to a Profile. A reference that is out of range becomes
// zero and fails the reader, so the Profile is always safe to use.
type decoder struct {
	wire.Reader
	p              *Profile
	strings        []string
	last           Sample
	started, ended bool
}

func ref[ID ~uint32, T any](d *decoder, table []T) ID {
	id := d.ULEB()
	if id >= uint64(len(table)) {
		d.Fail()
		return 0
	}
	return ID(id)
}

// entry is ref for a record that changes an entry, which entry zero must not.
func entry[T any](d *decoder, table []T) *T {
	id := ref[uint32](d, table)
	if id == 0 {
		d.Fail()
		return new(T)
	}
	return &table[id]
}

func (d *decoder) text() string            { return d.strings[ref[uint32](d, d.strings)] }
func (d *decoder) number() int             { return int(int32(d.ULEB())) }
func (d *decoder) duration() time.Duration { return time.Duration(d.ULEB()) }

// count reads the length of a list whose elements take at least a byte each.
func (d *decoder) count() uint64 {
	n := d.ULEB()
	if n > uint64(d.Len()) {
		d.Fail()
		return 0
	}
	return n
}

func (d *decoder) decode(block []byte) bool {
	d.Reader = wire.Reader{Data: block}
	for d.Len() > 0 {
		switch kind := d.U8(); kind {
		case recordSample:
			d.sample()
		case recordStack:
			d.stack()
		default:
			d.record(kind)
		}
	}
	return !d.Failed()
}

func (d *decoder) sample() {
	s := Sample{
		Time:   d.last.Time + time.Duration(unzigzag(d.ULEB())),
		Weight: d.last.Weight + uint64(unzigzag(d.ULEB())),
		Thread: ref[ThreadID](d, d.p.Threads),
		Stack:  d.last.Stack + StackID(unzigzag(d.ULEB())),
		Stop:   unwind.Stop(d.ULEB()),
	}
	if d.Failed() || int(s.Stack) >= len(d.p.Stacks) {
		d.Fail()
		return
	}
	d.p.Samples, d.last = append(d.p.Samples, s), s
}

func (d *decoder) stack() {
	id := uint64(len(d.p.Stacks))
	distance, location := d.ULEB(), ref[LocationID](d, d.p.Locations)
	if distance == 0 || distance > id || location == 0 {
		d.Fail()
		return
	}
	d.p.Stacks = append(d.p.Stacks, Stack{StackID(id - distance), location})
}

func (d *decoder) record(kind byte) {
	p := d.p
	switch kind {
	case recordString:
		d.strings = append(d.strings, string(d.Bytes(d.ULEB())))
	case recordHeader:
		d.header()
	case recordModule:
		p.Modules = append(p.Modules, Module{d.text(), d.text(), ModuleKind(d.ULEB())})
	case recordFunction:
		p.Functions = append(p.Functions, Function{Symbol: d.text(), Module: ref[ModuleID](d, p.Modules), File: d.text(), Line: d.number()})
	case recordFunctionSymbol:
		f := entry(d, p.Functions)
		f.Symbol = d.text()
	case recordCode:
		c := Code{Function: ref[FunctionID](d, p.Functions), Symbol: d.text(), Start: d.ULEB()}
		c.End = c.Start + d.ULEB()
		p.Code = append(p.Code, c)
	case recordCodeBytes:
		c := entry(d, p.Code)
		c.Bytes = bytes.Clone(d.Bytes(d.ULEB()))
	case recordCodeTier:
		c := entry(d, p.Code)
		c.Tier = d.text()
	case recordLocation:
		p.Locations = append(p.Locations, Location{
			Module: ref[ModuleID](d, p.Modules), PC: unwind.PC{Addr: d.ULEB(), Returning: d.ULEB() != 0}, Method: unwind.Method(d.ULEB()),
		})
	case recordLocationFrames:
		loc := entry(d, p.Locations)
		loc.Code = ref[CodeID](d, p.Code)
		loc.Frames = make([]Frame, d.count())
		for i := range loc.Frames {
			loc.Frames[i] = Frame{ref[FunctionID](d, p.Functions), d.text(), d.number()}
		}
	case recordProcess:
		p.Processes = append(p.Processes, Process{d.number(), d.text()})
	case recordThread:
		p.Threads = append(p.Threads, Thread{ref[ProcessID](d, p.Processes), d.number(), d.text()})
	case recordThreadName:
		t := entry(d, p.Threads)
		t.Name = d.text()
	case recordMapping:
		m := Mapping{Process: ref[ProcessID](d, p.Processes), Module: ref[ModuleID](d, p.Modules), Start: d.ULEB()}
		m.End, m.Bias, m.Since = m.Start+d.ULEB(), d.ULEB(), d.duration()
		p.Mappings = append(p.Mappings, m)
	case recordMappingEnd:
		m := entry(d, p.Mappings)
		m.Until = d.duration()
	case recordProgress:
		p.Progress = Progress{d.duration(), d.ULEB()}
	case recordNote:
		p.Notes = append(p.Notes, d.text())
	case recordSampler:
		p.Sampler = d.text()
	case recordEnd:
		d.ended = true
	default:
		d.Fail()
	}
}

func (d *decoder) header() {
	h := Header{
		Start: time.Unix(0, unzigzag(d.ULEB())), Arch: d.text(), Event: d.text(), Unit: Unit(d.text()),
		Rate: d.number(), Kernel: d.ULEB() != 0,
	}
	for range d.count() {
		h.Command = append(h.Command, d.text())
	}
	d.p.Header, d.started = h, !d.Failed()
}
