package perffile

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/perfevent"
	"github.com/unspool/unspool/profile"
)

// An event is one perf_event_attr of a file.
type event struct {
	name    string
	kind    uint32
	config  uint64
	flags   uint64
	clock   uint32
	rate    uint64
	format  perfevent.Format
	ids     []uint64
	decoder *perfevent.Decoder
	chosen  bool
	samples uint64
}

// Numbers from linux/perf_event.h.
const (
	smallestAttr = 64

	kindHardware, kindSoftware = 0, 1
	configDummy                = 9

	flagNoKernel    = 1 << 5
	flagFrequency   = 1 << 10
	flagSampleIDAll = 1 << 18
	flagNoUserChain = 1 << 22
	flagMarksExec   = 1 << 24
	flagUsesClockID = 1 << 25
)

var genericNames = map[uint32][]string{
	kindHardware: {"cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses"},
	kindSoftware: {"cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations", "minor-faults", "major-faults"},
}

func (f *facts) addEvent(attr, ids []byte) bool {
	const readUpTo = 96
	if len(attr) < smallestAttr {
		return false
	}
	r := f.reader(slices.Concat(attr, make([]byte, readUpTo))) // older kernels have fewer fields
	e := &event{kind: r.U32()}
	r.Skip(4)
	e.config, e.format.Period, e.format.SampleType, e.format.ReadFormat = r.U64(), r.U64(), r.U64(), r.U64()
	// A big-endian compiler fills a bit-field from the top.
	if flags := r.Bytes(8); f.bigEndian {
		e.flags = bits.Reverse64(binary.BigEndian.Uint64(flags))
	} else {
		e.flags = binary.LittleEndian.Uint64(flags)
	}
	r.Skip(24)
	e.format.BranchType, e.format.Registers = r.U64(), r.U64()
	r.Skip(4)
	e.clock = r.U32()
	e.format.SampleIDAll, e.format.NoUserChain, e.format.BigEndian = e.flags&flagSampleIDAll != 0, e.flags&flagNoUserChain != 0, f.bigEndian
	if e.flags&flagFrequency != 0 {
		if e.rate, e.format.Period = e.format.Period, 1; e.isClock() {
			e.format.Period = uint64(time.Second) / max(1, e.rate)
		}
	} else if e.isClock() {
		e.rate = uint64(time.Second) / max(1, e.format.Period)
	}
	for list := f.reader(ids); list.Len() >= 8; {
		e.ids = append(e.ids, list.U64())
	}
	e.name = cmp.Or(e.genericName(), fmt.Sprintf("event-%d-%#x", e.kind, e.config))
	f.events = append(f.events, e)
	return true
}

// genericName ignores the upper half of config, which names one kind of core.
func (e *event) genericName() string {
	if names := genericNames[e.kind]; uint64(uint32(e.config)) < uint64(len(names)) {
		return names[uint32(e.config)]
	}
	return ""
}

func (e *event) isClock() bool { return strings.HasSuffix(e.genericName(), "-clock") }
func (e *event) isDummy() bool { return e.kind == kindSoftware && e.config == configDummy }

// shortName is "cycles" for "cycles:Pu" and for "cpu_atom/cycles/".
func (e *event) shortName() string {
	if parts := strings.Split(e.name, "/"); len(parts) == 3 {
		name, _, _ := strings.Cut(strings.ReplaceAll(parts[1], ":", ","), ",")
		if strings.Contains(name, "=") || name == "" {
			return parts[0]
		}
		return name
	}
	const tracepoint = 2
	if e.kind == tracepoint {
		return e.name
	}
	name, _, _ := strings.Cut(e.name, ":")
	return name
}

func (e *event) unit() profile.Unit {
	switch {
	case e.isClock():
		return profile.Nanoseconds
	case e.genericName() == "cycles":
		return profile.Cycles
	}
	return profile.Events
}

// choose marks the events to read: those with a name, or else the first. Where a
// machine has two kinds of core, that is one event for each.
func (f *facts) choose(name string) (first *event, err error) {
	exact := slices.ContainsFunc(f.events, func(e *event) bool { return e.name == name })
	for _, e := range f.events {
		switch {
		case name != "":
			e.chosen = e.name == name || !exact && e.shortName() == name
		case first == nil:
			e.chosen = !e.isDummy()
		default:
			e.chosen = e.shortName() == first.shortName() && e.kind == kindHardware && e.config>>32 != first.config>>32
		}
		if e.chosen && first == nil {
			first = e
		}
	}
	switch {
	case first == nil && name == "":
		return nil, errors.New("it has no event that takes samples")
	case first != nil && first.format.Period == 0 && first != f.events[0]:
		return nil, fmt.Errorf("%s is only counted in the samples of its group's leader; record it as an event of its own", first.name)
	case first == nil:
		var names []string
		for _, e := range slices.DeleteFunc(slices.Clone(f.events), (*event).isDummy) {
			names = append(names, e.name)
		}
		return nil, fmt.Errorf("it has no event %q; choose from %s", name, strings.Join(names, ", "))
	}
	return first, nil
}

// others says which samples were left out, or returns "".
func (f *facts) others() string {
	var list []string
	for _, e := range f.events {
		if !e.chosen && e.samples > 0 {
			list = append(list, fmt.Sprintf("%s (%d samples)", e.name, e.samples))
		}
	}
	if list == nil {
		return ""
	}
	return "the file also has " + strings.Join(list, ", ") + "; pick one with --event"
}

// arch returns nil for an architecture whose stacks cannot be walked. Where the
// file does not name it, the registers that perf asks for on each tell.
func (f *facts) arch(e *event) *arch.Arch {
	machine := f.machine
	if machine == "" {
		machine = map[uint64]string{0xff0fff: "x86_64", 0x1ffffffff: "aarch64", 0x4001ffffffff: "aarch64", 0xffff: "arm", 0xf3ffffff: "mips64"}[e.format.Registers]
	}
	switch {
	case machine == "mips64" && f.bigEndian:
		return arch.MIPS64
	case f.bigEndian:
		return nil
	case machine == "mips64":
		return arch.MIPS64LE
	case machine == "x86_64":
		return arch.AMD64
	case machine == "aarch64" || machine == "arm64":
		return arch.ARM64
	case strings.HasPrefix(machine, "arm"):
		return arch.ARM
	}
	return nil
}
