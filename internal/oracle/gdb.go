//go:build linux

package oracle

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/check"
	"github.com/unspool/unspool/internal/format/elfcore"
	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/unwind"
)

// gdbSamples is how many instructions of a program gdb is asked about. It takes
// too long to ask about all.
const gdbSamples = 100

// A GDB scores gdb's backtraces at a seeded sample of distinct instructions. Each
// is given to gdb as a core, made at its first visit.
type GDB struct {
	arch    *arch.Arch
	random  *rand.Rand
	seen    map[uint64]bool
	samples []gdbSample
}

type gdbSample struct {
	regs  []byte
	sp    uint64
	stack []byte
	want  []string
}

// NewGDB returns a GDB for programs of an architecture.
func NewGDB(a *arch.Arch) *GDB {
	return &GDB{arch: a, random: rand.New(rand.NewPCG(1, 1)), seen: map[uint64]bool{}}
}

// Watch sees each step of a program.
func (g *GDB) Watch(s *check.Step) {
	if g.seen[s.PC] || len(s.Callers) == 0 {
		return
	}
	g.seen[s.PC] = true
	slot := len(g.samples)
	if slot < gdbSamples {
		g.samples = append(g.samples, gdbSample{})
	} else if slot = g.random.IntN(len(g.seen)); slot >= gdbSamples {
		return
	}
	const redZone = 128 // where gdb looks for registers that have been popped
	sample := gdbSample{regs: g.registers(&s.Snapshot), sp: s.Regs.Values[g.arch.SP] - redZone, want: []string{fmt.Sprintf("%#x", s.Position(g.arch).Addr)}}
	for _, c := range slices.Backward(s.Callers) {
		sample.want = append(sample.want, fmt.Sprintf("%#x", c.PC.Addr))
	}
	for addr := sample.sp; addr < s.Callers[0].Regs.Values[g.arch.SP]+64; addr = sample.sp + uint64(len(sample.stack)) {
		window, stop := s.Memory.Window(addr)
		if stop != unwind.Unstopped {
			break
		}
		sample.stack = append(sample.stack, window.Bytes[addr-window.Addr:]...)
	}
	g.samples[slot] = sample
}

func (g *GDB) put(data []byte, value uint64, size int) {
	word := binary.LittleEndian.AppendUint64(nil, value)[:size]
	if g.arch.BigEndian {
		slices.Reverse(word)
	}
	copy(data, word)
}

// registers returns an NT_PRSTATUS. Reading one that is full of indexes shows
// where each register goes.
func (g *GDB) registers(s *unwind.Snapshot) []byte {
	size := g.arch.WordSize
	status := make([]byte, map[arch.Family]int{arch.FamilyAMD64: 336, arch.FamilyARM64: 392, arch.FamilyARM: 148, arch.FamilyMIPS64: 480}[g.arch.Family])
	tid, regs := status[8*(size/4+2):], status[40*(size/4)+32:]
	g.put(tid, 1, 4)
	indexes := make([]byte, len(regs))
	for i := range len(regs) / size {
		g.put(indexes[i*size:], uint64(i*size), size)
	}
	var places unwind.Snapshot
	elfcore.Registers(g.arch, indexes, &places)
	for reg := range places.Regs.Known.All() {
		g.put(regs[places.Regs.Values[reg]:], s.Regs.Values[reg], size)
	}
	if g.put(regs[places.PC&^1:], s.PC&^g.arch.ThumbBit, size); g.arch.ThumbBit != 0 {
		const userMode, thumbFlag = 0x10, 5
		g.put(regs[places.PC&^1+4:], userMode|s.PC&1<<thumbFlag, size)
	}
	return status
}

// core makes a core with one thread and its stack, with a program's ELF header.
func (g *GDB) core(program []byte, s *gdbSample) []byte {
	word := g.arch.WordSize
	headerSize, entrySize := 28+3*word+12, 8+6*word
	var data []byte
	add := func(size int, values ...uint64) {
		for _, value := range values {
			data = append(data, make([]byte, size)...)
			g.put(data[len(data)-size:], value, size)
		}
	}
	segment := func(kind, offset, addr, size uint64) {
		const readWrite = 6
		if add(4, kind); word == 8 {
			add(4, readWrite)
		}
		if add(word, offset, addr, 0, size, size); word == 4 {
			add(4, readWrite)
		}
		add(word, 1)
	}
	const typeCore, load, note, noteHeader = 4, 1, 4, 20
	data = append(data, program[:16]...)
	add(2, typeCore)
	data = append(data, program[18:24]...)
	add(word, 0, uint64(headerSize), 0)
	data = append(data, program[24+3*word:][:4]...)
	add(2, uint64(headerSize), uint64(entrySize), 2, 0, 0, 0)
	noteAt, noteSize := uint64(headerSize+2*entrySize), uint64(noteHeader+len(s.regs))
	segment(note, noteAt, 0, noteSize)
	segment(load, noteAt+noteSize, s.sp, uint64(len(s.stack)))
	add(4, 5, uint64(len(s.regs)), 1)
	return slices.Concat(data, []byte("CORE\x00\x00\x00\x00"), s.regs, s.stack)
}

const gdbScript = `
gdb.execute("set backtrace past-main on")
gdb.execute("set backtrace past-entry on")
for i in range(%d):
    pcs = []
    try:
        gdb.execute("core-file sample%%d" %% i, to_string=True)
        frame = gdb.newest_frame()
        while frame and len(pcs) < 200:
            if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
                pcs.append(hex(frame.pc()))
            frame = frame.older()
    except gdb.error:
        pass
    print("\n@%%d" %% i, *pcs)
`

// Score returns how many of the sampled stacks gdb gets right in a program. It
// is forgiven the outermost frame, and anything that it adds beyond.
func (g *GDB) Score(d *testprog.Dir, program string) (right, asked int) {
	header := d.Read(program)
	for i := range g.samples {
		d.Write(fmt.Sprint("sample", i), g.core(header, &g.samples[i]))
	}
	d.Write("score.py", fmt.Appendf(nil, gdbScript, len(g.samples)))
	for line := range strings.Lines(d.Run("timeout 120 gdb-multiarch -q -nx -batch -x score.py " + program + " 2>/dev/null")) {
		if got := strings.Fields(line); len(got) > 0 && got[0] == fmt.Sprint("@", asked) {
			want := g.samples[asked].want
			if asked++; len(got) >= len(want) && slices.Equal(got[1:len(want)], want[:len(want)-1]) {
				right++
			}
		}
	}
	return right, asked
}
