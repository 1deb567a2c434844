package golang

import (
	"debug/elf"
	"errors"
	"fmt"

	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/format/gopcln"
)

// offsets are those of the fields of the runtime's g and m.
type offsets struct {
	stackLo, stackHi                   uint64
	m, lockedM                         uint64
	schedSP, schedPC, schedLR, schedG  uint64
	syscallSP, syscallPC               uint64
	status, id, reason, startPC, gSize uint64

	g0, curg, vdsoSP, mSize uint64
}

// A field is an entry of a struct's type descriptor: three words for its name,
// its type and its offset.
type field struct{ typ, offset uint64 }

// types reads the descriptors of internal/abi/type.go.
type types struct {
	*gopcln.Data
	// shift is 1 in Go 1.18, which keeps a flag below each offset.
	shift uint64
}

// header is the size of the part that all descriptors share.
func (t types) header() uint64 { return 4*t.WordSize + 16 }

func (t types) element(pointer uint64) uint64 { return t.Word(pointer + t.header()) }

func (t types) fields(structure uint64) map[string]field {
	const most = 256
	list, count := t.Word(structure+t.header()+t.WordSize), t.Word(structure+t.header()+2*t.WordSize)
	fields := map[string]field{}
	for i := range min(count, most) {
		entry := list + 3*t.WordSize*i
		// A name is a byte of flags, a length and the text.
		if name := t.Word(entry); t.Text(name+1, 1) != "" {
			fields[t.Text(name+2, uint64(t.Text(name+1, 1)[0]))] = field{t.Word(entry + t.WordSize), t.Word(entry+2*t.WordSize) >> t.shift}
		}
	}
	return fields
}

// findG returns the descriptor of g, by way of the field that m calls curg.
func findG(t types) (uint64, bool) {
	for name := range t.Find([]byte("\x00\x04curg"), 0) {
		for entry := range t.PointersTo(name, 0) {
			g := t.element(t.Word(entry + t.WordSize))
			if _, ok := t.fields(g)["stackguard0"]; ok {
				return g, true
			}
		}
	}
	return 0, false
}

func (o *offsets) read(data *gopcln.Data) (err error) {
	t := types{Data: data}
	gType, ok := findG(t)
	if !ok {
		return errors.New("it does not describe the type runtime.g")
	}
	if t.fields(gType)["stackguard0"].offset != 2*t.WordSize {
		t.shift = 1
	}
	g := t.fields(gType)
	m, stack, sched := t.fields(t.element(g["m"].typ)), t.fields(g["stack"].typ), t.fields(g["sched"].typ)
	offset := func(fields map[string]field, name string) uint64 {
		const largest = 8 << 10
		f, ok := fields[name]
		if !ok || f.offset > largest {
			err = fmt.Errorf("its runtime is of an unknown release, with no field %s", name)
		}
		return f.offset
	}
	o.stackLo, o.stackHi = offset(g, "stack")+offset(stack, "lo"), offset(g, "stack")+offset(stack, "hi")
	o.m, o.lockedM = offset(g, "m"), offset(g, "lockedm")
	at := offset(g, "sched")
	o.schedSP, o.schedPC, o.schedLR, o.schedG = at+offset(sched, "sp"), at+offset(sched, "pc"), at+offset(sched, "lr"), at+offset(sched, "g")
	o.syscallSP, o.syscallPC = offset(g, "syscallsp"), offset(g, "syscallpc")
	o.status, o.id, o.reason, o.startPC = offset(g, "atomicstatus"), offset(g, "goid"), offset(g, "waitreason"), offset(g, "startpc")
	o.g0, o.curg, o.vdsoSP = offset(m, "g0"), offset(m, "curg"), offset(m, "vdsoSP")
	o.gSize = max(o.m, o.schedSP, o.schedPC, o.schedLR, o.schedG, o.startPC) + t.WordSize
	o.mSize = max(o.g0, o.curg, o.vdsoSP) + t.WordSize
	return err
}

// waitReasons reads the runtime's array of them, which starts with "" and this one.
func waitReasons(d *gopcln.Data) (reasons []string) {
	const first, longest = "GC assist marking", 64
	for text := range d.Find([]byte(first), 0) {
		for entry := range d.PointersTo(text, elf.PF_W) {
			if d.Word(entry+d.WordSize) != uint64(len(first)) || d.Word(entry-d.WordSize) != 0 {
				continue
			}
			for reasons = []string{""}; len(reasons) < 256; entry += 2 * d.WordSize {
				reason := d.Text(d.Word(entry), min(d.Word(entry+d.WordSize), longest))
				if reason == "" {
					break
				}
				reasons = append(reasons, reason)
			}
			return reasons
		}
	}
	return nil
}

// zeroedData returns the writable data that the file does not hold.
func zeroedData(f *elffile.File) (spans []span) {
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && p.Memsz > p.Filesz {
			spans = append(spans, span{(p.Vaddr + p.Filesz) &^ 7, p.Vaddr + p.Memsz})
		}
	}
	return spans
}
