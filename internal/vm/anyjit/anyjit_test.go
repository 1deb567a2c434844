package anyjit

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/perfmap"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

const (
	pid      = 42
	dumpPath = "/jit-42.dump"
	base     = 0x7f0000000000
)

// A fake is a process with one page of code, and its machine.
type fake struct {
	t      *testing.T
	dir    string
	memory isa.Bytes
	// clock is zero for a process that is not running.
	clock time.Duration
	notes []string
}

func newFake(t *testing.T) *fake {
	return &fake{t: t, dir: t.TempDir(), memory: isa.Bytes{Addr: base, Data: make([]byte, 4096)}}
}

func (*fake) Arch() *arch.Arch                 { return arch.AMD64 }
func (f *fake) Read(addr uint64, p []byte) int { return copy(p, f.memory.At(addr)) }
func (f *fake) Note(text string)               { f.notes = append(f.notes, text) }
func (f *fake) Now() time.Duration             { return f.clock }
func (f *fake) Origin() vm.Origin              { return f }
func (*fake) Renamed(*vm.Spot)                 {}
func (*fake) PID() (int, bool)                 { return pid, true }

func (*fake) Time(stamp uint64, inCycles bool) (time.Duration, bool) {
	return time.Duration(stamp), !inCycles
}

func (f *fake) path(name string) string { return filepath.Join(f.dir, filepath.Base(name)) }

func (f *fake) Open(path string) (vm.File, error) {
	file, err := os.Open(f.path(path))
	return vm.File{File: file, Later: f.clock == 0}, err
}

func (f *fake) Mappings() iter.Seq[vm.Mapping] {
	if _, err := os.Stat(f.path(dumpPath)); err != nil {
		return slices.Values([]vm.Mapping{})
	}
	return slices.Values([]vm.Mapping{{Path: "/jit-41.dump"}, {Path: dumpPath}})
}

func (f *fake) write(path string, data []byte, flag int) {
	file, err := os.OpenFile(f.path(path), os.O_WRONLY|os.O_CREATE|flag, 0o600)
	if err == nil {
		defer file.Close()
		_, err = file.Write(data)
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

func ask(j vm.Protocol, addr uint64, at time.Duration) *vm.Frame {
	f := &vm.Frame{Sample: vm.Sample{Time: at}, PC: unwind.PC{Addr: addr}}
	j.Identify(f)
	return f
}

func nameOf(f *vm.Frame) string {
	if f.Spot == nil || len(f.Spot.Positions) == 0 {
		return ""
	}
	return f.Spot.Code.Function.Name
}

// A writer makes the records of a jitdump.
type writer struct{ order binary.ByteOrder }

func (w writer) pack(fields ...any) (data []byte) {
	for _, field := range fields {
		data, _ = binary.Append(data, w.order, field)
	}
	return data
}

func (w writer) header(padding uint32) []byte {
	return w.pack([]uint32{0x4a695444, 1, 40, 62, padding, pid}, []uint64{1, 0})
}

func (w writer) record(kind uint32, at time.Duration, fields ...any) []byte {
	body := w.pack(fields...)
	return w.pack(kind, uint32(16+len(body)), uint64(at), body)
}

func (w writer) load(at time.Duration, addr uint64, name string, code []byte) []byte {
	return w.record(0, at, []uint64{0, addr, addr, uint64(len(code)), 0}, []byte(name+"\x00"), code)
}

// lines takes an offset, a number and a file for each.
func (w writer) lines(addr uint64, entries ...any) []byte {
	fields := []any{addr, uint64(len(entries) / 3)}
	for e := range slices.Chunk(entries, 3) {
		fields = append(fields, addr+uint64(e[0].(int)), []uint32{uint32(e[1].(int)), 0}, []byte(e[2].(string)+"\x00"))
	}
	return w.record(2, 1, fields...)
}

// A model JIT replaces code of any size at random, and is sampled and read at random times.
func TestNoSampleGetsAWrongName(t *testing.T) {
	for seed := range uint64(120) {
		random := rand.New(rand.NewPCG(seed, 0))
		isDump, buffer, isKilled := seed%2 == 0, []int{0, 1024, 1 << 20}[seed/2%3], seed/6%2 == 0
		f, w, path := newFake(t), writer{binary.LittleEndian}, perfmap.Path(pid)
		var unwritten []byte
		if isDump {
			path, unwritten = dumpPath, w.header(0)
		}
		f.write(path, nil, 0)

		type sample struct {
			addr  uint64
			at    time.Duration
			truth string
			frame *vm.Frame
		}
		var samples []sample
		var live []perfmap.Line
		j, read := New(f), 0
		for f.clock = time.Second; f.clock < 2*time.Second; f.clock += time.Millisecond {
			if len(live) == 0 || random.IntN(20) == 0 {
				size := 16 << random.IntN(5)
				start, name := base+uint64(16*random.IntN(200)), fmt.Sprint("f", f.clock)
				code := f.memory.At(start)[:size]
				for i := range code {
					code[i] = byte(random.Uint32())
				}
				line := perfmap.Line{Start: start, End: start + uint64(size), Name: []byte(name)}
				live = append(slices.DeleteFunc(live, func(l perfmap.Line) bool { return l.Start < line.End && line.Start < l.End }), line)
				if isDump {
					unwritten = append(unwritten, w.load(f.clock, start, name, code)...)
				} else {
					unwritten = fmt.Appendf(unwritten, "%x %x %s\n", start, size, name)
				}
				flushed := len(unwritten) - len(unwritten)%max(1, buffer)
				f.write(path, unwritten[:flushed], os.O_APPEND)
				unwritten = unwritten[flushed:]
			}
			l := live[random.IntN(len(live))]
			samples = append(samples, sample{l.Start + 8*random.Uint64N((l.End-l.Start)/8), f.clock, string(l.Name), nil})
			for isDue := random.IntN(4) == 0; isDue && read < len(samples); read++ {
				samples[read].frame = ask(j, samples[read].addr, samples[read].at)
			}
		}
		if f.memory.Data = nil; !isKilled {
			f.write(path, unwritten, os.O_APPEND)
		}
		j.Close()

		named := 0
		for _, s := range samples[:read] {
			if got := nameOf(s.frame); got == s.truth {
				named++
			} else if got != "" {
				t.Errorf("seed %d: %s at %v is named %s", seed, s.truth, s.at, got)
			}
		}
		if (buffer == 0 || isDump && !isKilled) && named < read*9/10 {
			t.Errorf("seed %d: only %d of %d are named", seed, named, read)
		}
	}
}

func TestLinesInEitherByteOrder(t *testing.T) {
	const fromV8 = 0xdeadbeef
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		for name, c := range map[string]struct {
			padding uint32
			lines   []any
			second  string
		}{
			"as specified":       {0, []any{0, 7, "/a.js", 16, 8, "/b.js"}, "/b.js:8"},
			"same file":          {0, []any{0, 7, "/a.js", 16, 8, "\xff"}, "/a.js:8"},
			"past an ELF header": {0, []any{0x40, 7, "/a.js", 0x50, 8, "/b.js"}, "/b.js:8"},
			"V8's rubbish":       {fromV8, []any{0x42, 7, "\x01\x00\x00\x99s", 0x50, 8, "\x01\x00\x00\x99s"}, "/a.js:8"},
		} {
			f, w := newFake(t), writer{order}
			f.memory.Data = nil
			f.write(dumpPath, slices.Concat(w.header(c.padding), w.lines(base, c.lines...), w.record(99, 1), w.load(5, base, "JS:*f /a.js:6:1", make([]byte, 200))), 0)
			j := New(f)
			for addr, want := range map[uint64]string{base + 15: "/a.js:7", base + 16: c.second} {
				if p := ask(j, addr, 10).Spot.Positions[0]; fmt.Sprint(p.File, ":", p.Line) != want {
					t.Errorf("%v, %s: got %+v, and not %s", order, name, p, want)
				}
			}
			if got := nameOf(ask(j, base, 4)); got != "" {
				t.Errorf("before it was made, the code is %s", got)
			}
			j.Close()
		}
	}
}

func TestTheFormsOfAPerfMap(t *testing.T) {
	for text, want := range map[string]string{
		"7f0000000000 10 f g\n":                          "f g",
		"\ufeff0x00007F0000000000\t0X10   f \r\n":        "f",
		"\n7f0000000000 10 f\na 7f0000000000 be\n":       "f",
		"7f0000000000 10 f\n7f0000000000 10 f\n":         "f",
		"7f0000000000 10 f\n7f0000000000 0 g\n":          "f",
		"10000 ffffffff00000000 f\n":                     "f",
		"7f0000000000 10 f\n7f0000000004 10 g\n":         "",
		"7f0000000000 10 f\n7f0000000000 10 half":        "",
		"7f0000000000 ffffffffffffffff f\n":              "",
		"7f0000000000 10 f\n" + strings.Repeat("x", 1e5): "f",
	} {
		f := newFake(t)
		f.memory.Data = nil
		f.write(perfmap.Path(pid), []byte(text), 0)
		j := New(f)
		frame := ask(j, base+8, 1)
		if j.Close(); nameOf(frame) != want {
			t.Errorf("%.60q gives %q, and not %q", text, nameOf(frame), want)
		}
	}
}

func TestAPerfMapThatIsWrittenAnew(t *testing.T) {
	f := newFake(t)
	j := New(f)
	for _, name := range []string{"first", "other", "a longer name"} {
		f.clock += time.Second
		f.write(perfmap.Path(pid), []byte("7f0000000000 10 "+name+"\n"), os.O_TRUNC)
		ask(j, base, f.clock)
		f.clock += time.Second
		if got := nameOf(ask(j, base, f.clock)); got != name {
			t.Errorf("got %q, and not %q", got, name)
		}
	}
	j.Close()
}

func TestPatchedCodeKeepsItsName(t *testing.T) {
	f := newFake(t)
	f.clock = time.Second
	f.write(perfmap.Path(pid), []byte("7f0000000000 40 caller\n"), 0)
	j := New(f)
	ask(j, base, f.clock)
	f.clock += time.Second
	f.write(perfmap.Path(pid), []byte("7f0000000800 40 callee\n"), os.O_APPEND)
	copy(f.memory.Data[20:], "\x01\x02\x03\x04")
	if got := nameOf(ask(j, base, f.clock)); got != "caller" {
		t.Errorf("got %q", got)
	}
	j.Close()
}

// Each record that ends before the damage must still give its name.
func TestADamagedJitdump(t *testing.T) {
	w := writer{binary.LittleEndian}
	whole, ends := w.header(0), []int{}
	for i := range uint64(8) {
		frames := w.pack([]uint32{16, 0}, []byte{1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1, 0, 0}, []uint32{20, 24}, base+32*i, uint64(32))
		whole = slices.Concat(whole, w.lines(base+32*i, 0, 1, "a.c", 4, 2, "a.c"), w.record(4, 1, []uint64{uint64(len(frames)) + 4, 4, 0}, frames, uint32(0)),
			w.load(time.Duration(10*i+10), base+32*i, fmt.Sprint("f", i), []byte(strings.Repeat("\x55\x5d\x90\xc3", 8))))
		ends = append(ends, len(whole))
	}
	random, f := rand.New(rand.NewPCG(1, 2)), newFake(t)
	f.memory.Data = nil
	for range 1500 {
		at, data := random.IntN(len(whole)), slices.Clone(whole)
		isCut := random.IntN(4) == 0
		if data[at] ^= 1 << random.IntN(8); isCut {
			data = data[:at]
		}
		f.write(dumpPath, data, os.O_TRUNC)
		j := New(f)
		for i, end := range ends {
			frame := &vm.Frame{Sample: vm.Sample{Time: time.Duration(10*i + 10)}, PC: unwind.PC{Addr: base + 32*uint64(i) + 5}, Walk: new(unwind.Transition)}
			j.Identify(frame)
			// Damage to a record's time casts doubt on the one before.
			if got := nameOf(frame); (isCut && end <= at || end+len(whole)/len(ends) <= at) && (got != fmt.Sprint("f", i) || frame.Rule.Method != unwind.ByCFI) {
				t.Errorf("with damage at %d, f%d is %q", at, i, got)
			}
		}
		j.Close()
	}
}

func TestTheNamesOfV8(t *testing.T) {
	for name, want := range map[string]string{
		"JS:*foo /a.js:1:2":               "{foo /a.js 1 2} turbofan",
		"JS:~get x /my dir/a.js:10:20":    "{get x /my dir/a.js 10 20} interpreted",
		"JS:^ file:///d/a.mjs:3:4":        "{(anonymous a.mjs:3) file:///d/a.mjs 3 4} baseline",
		"JS:+'foo node:internal/util:5:6": "{foo node:internal/util 5 6} maglev",
		"LazyCompile:*foo a.js:7":         "{foo a.js 7 0} turbofan",
		"JS:other :1:1":                   "{other  1 1} ",
		"JS:wasm-function[3]-3-liftoff":   "{wasm-function[3]  0 0} liftoff",
		"Function::call(int)":             "{Function::call(int)  0 0} ",
		"RegExp:a b:1:2":                  "{RegExp:a b:1:2  0 0} ",
	} {
		if f, tier := parseName(name); fmt.Sprint(f, " ", tier) != want {
			t.Errorf("%s gives %v and %q", name, f, tier)
		}
	}
}
