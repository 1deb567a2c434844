package perfevent

import (
	"math/bits"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/wire"
	"github.com/unspool/unspool/unwind"
)

// optional reads a one-word field, or returns otherwise if samples lack it.
func (d *Decoder) optional(r *wire.Reader, field, otherwise uint64) uint64 {
	if d.SampleType&field == 0 {
		return otherwise
	}
	return r.U64()
}

func (d *Decoder) sample(r *wire.Reader, misc uint16, e *source.Event) {
	s := &e.Sample
	s.Kernel, s.Chain, s.Windows, s.Regs.Known = s.Kernel[:0], s.Chain[:0], s.Windows[:0], 0
	r.Skip(d.size(SampleIdentifier))
	s.PC, e.PID, e.TID = d.optional(r, SampleIP, 0), 0, 0
	if d.SampleType&SampleTID != 0 {
		e.PID, e.TID = id(r), id(r)
	}
	r.Skip(d.size(SampleTime | SampleAddr | SampleID | SampleStreamID | SampleCPU))
	s.Weight = d.optional(r, SamplePeriod, max(1, d.Period))
	if d.SampleType&SampleRead != 0 {
		d.skipCounts(r)
	}
	if d.SampleType&SampleCallchain != 0 {
		callchain(r, s)
	}
	if len(s.Kernel) == 0 && misc&MiscMode == MiscKernel && d.SampleType&SampleIP != 0 {
		s.Kernel = append(s.Kernel, s.PC)
	}
	if d.SampleType&SampleRaw != 0 {
		r.Skip(uint64(r.U32()))
	}
	if d.SampleType&SampleBranches != 0 {
		d.skipBranches(r)
	}

	switch {
	case d.SampleType&SampleRegsUser != 0 && (d.SampleType&SampleStackUser != 0 || d.NoUserChain):
		d.userState(r, s)
	case len(s.Chain) > 0:
		s.User, s.PC = source.Chained, s.Chain[0]
	case len(s.Kernel) > 0 && d.SampleType&SampleCallchain != 0 && !d.NoUserChain:
		s.User = source.NoUser
	default:
		s.User = source.OnlyPC
	}
}

// skipCounts skips a struct read_format.
func (d *Decoder) skipCounts(r *wire.Reader) {
	const times, group, perCount = 1<<0 | 1<<1, 1 << 3, 1<<2 | 1<<4
	counts := uint64(1)
	if d.ReadFormat&group != 0 {
		counts = min(r.U64(), uint64(r.Len()))
	}
	r.Skip(8 * (uint64(bits.OnesCount64(d.ReadFormat&times)) + counts*uint64(1+bits.OnesCount64(d.ReadFormat&perCount))))
}

func (d *Decoder) skipBranches(r *wire.Reader) {
	const hasIndex, hasCounters, branchSize = 1 << 17, 1 << 19, 24
	count := min(r.U64(), uint64(r.Len()))
	if d.BranchType&hasIndex != 0 {
		r.Skip(8)
	}
	if r.Skip(count * branchSize); d.BranchType&hasCounters != 0 {
		r.Skip(count * 8)
	}
}

func callchain(r *wire.Reader, s *source.Sample) {
	// A chain is divided by markers, which are small negative numbers.
	const contextKernel, contextUser, lowestMarker = 1<<64 - 128, 1<<64 - 512, 1<<64 - 4095
	var context uint64
	for count := r.U64(); count > 0 && !r.Failed(); count-- {
		switch pc := r.U64(); {
		case pc >= lowestMarker:
			context = pc
		case context == contextKernel:
			s.Kernel = append(s.Kernel, pc)
		case context == contextUser:
			s.Chain = append(s.Chain, pc)
		}
	}
}

func (d *Decoder) userState(r *wire.Reader, s *source.Sample) {
	abi := r.U64() // 1 for a 32-bit process, 2 for a 64-bit one
	if s.User = source.NoUser; abi == 0 {
		return
	}
	if d.arch == nil {
		s.User = source.ForeignUser
		if len(s.Kernel) > 0 {
			s.User = source.OnlyPC
		}
		return
	}
	if s.User = source.NativeUser; abi*4 != uint64(d.arch.WordSize) {
		s.User = source.ForeignUser
	}
	for _, reg := range d.registers {
		switch value := r.U64(); {
		case reg == d.arch.PC:
			s.PC = value
		case reg < arch.MaxRegs:
			s.Regs.Set(reg, value)
		}
	}
	s.ModeUnknown = d.arch.ThumbBit != 0 // perf does not report the status register
	if room := r.Bytes(d.optional(r, SampleStackUser, 0)); len(room) > 0 {
		if used := min(r.U64(), uint64(len(room))); used > 0 {
			s.Windows = append(s.Windows, unwind.Window{Addr: s.Regs.Values[d.arch.SP], Bytes: room[:used]})
		}
	}
}
