// Package perfevent decodes the records of perf_event_open(2) into events. It
// takes bytes, and does not know whether they come from a ring or a file.
package perfevent

import (
	"math/bits"
	"strings"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/wire"
)

// The bits of perf_event_attr.sample_type, from linux/perf_event.h.
const (
	SampleIP         = 1 << 0
	SampleTID        = 1 << 1
	SampleTime       = 1 << 2
	SampleAddr       = 1 << 3
	SampleCallchain  = 1 << 5
	SampleID         = 1 << 6
	SampleCPU        = 1 << 7
	SamplePeriod     = 1 << 8
	SampleStreamID   = 1 << 9
	SampleRegsUser   = 1 << 12
	SampleStackUser  = 1 << 13
	SampleIdentifier = 1 << 16
)

// The types of record, and the flags in their headers.
const (
	recordLost   = 2
	recordComm   = 3
	recordExit   = 4
	recordFork   = 7
	recordSample = 9
	recordMmap2  = 10

	miscCommExec    = 1 << 13
	miscMmapData    = 1 << 13 // the mapping is not executable
	miscMmapBuildID = 1 << 14
)

// HeaderSize is the size of a record's header, whose last two bytes hold the
// size of the whole record.
const HeaderSize = 8

// A RegisterSet maps perf's register numbers on one architecture.
type RegisterSet struct {
	Arch *arch.Arch
	// DWARF has perf's numbers as its keys. Arch.PC stands for the pc.
	DWARF map[int]arch.Reg
}

// AMD64 is from the kernel's arch/x86/include/uapi/asm/perf_regs.h.
var AMD64 = &RegisterSet{arch.AMD64, map[int]arch.Reg{
	0: arch.RAX, 1: arch.RBX, 2: arch.RCX, 3: arch.RDX, 4: arch.RSI, 5: arch.RDI, 6: arch.RBP, 7: arch.RSP, 8: arch.RIP,
	16: arch.R8, 17: arch.R9, 18: arch.R10, 19: arch.R11, 20: arch.R12, 21: arch.R13, 22: arch.R14, 23: arch.R15,
}}

// Mask returns the sample_regs_user that asks for every register of the set.
func (s *RegisterSet) Mask() (mask uint64) {
	for number := range s.DWARF {
		mask |= 1 << number
	}
	return mask
}

// A Decoder decodes the records of events that have sample_id_all set, and
// whose samples have a thread and a time.
type Decoder struct {
	arch       *arch.Arch
	sampleType uint64
	registers  []arch.Reg // in the order of a sample; arch.MaxRegs for one to skip
}

// NewDecoder returns the Decoder for an event's sample_type and sample_regs_user.
func NewDecoder(sampleType, registerMask uint64, set *RegisterSet) *Decoder {
	d := &Decoder{arch: set.Arch, sampleType: sampleType}
	for rest := registerMask; rest != 0; rest &= rest - 1 {
		reg, wanted := set.DWARF[bits.TrailingZeros64(rest)]
		if !wanted {
			reg = arch.MaxRegs
		}
		d.registers = append(d.registers, reg)
	}
	return d
}

// size returns how many bytes some one-word fields take in this event's records.
func (d *Decoder) size(fields uint64) uint64 {
	return 8 * uint64(bits.OnesCount64(d.sampleType&fields))
}

// Time returns when a record was written.
func (d *Decoder) Time(record []byte) time.Duration {
	r := wire.At(record, 0, d.arch.BigEndian)
	if r.U32() == recordSample {
		r.Skip(4 + d.size(SampleIdentifier|SampleIP|SampleTID))
	} else {
		r.Skip(uint64(r.Len()) - d.size(SampleTime|SampleID|SampleStreamID|SampleCPU|SampleIdentifier))
	}
	return time.Duration(r.U64())
}

// Lost returns how many records a record says were lost.
func (d *Decoder) Lost(record []byte) uint64 {
	r := wire.At(record, 0, d.arch.BigEndian)
	if r.U32() != recordLost {
		return 0
	}
	r.Skip(4 + 8) // the rest of the header, and an event id
	return r.U64()
}

// Decode fills e from a record, and reports whether that is an event. A
// sample's stack stays in record.
func (d *Decoder) Decode(record []byte, e *source.Event) bool {
	r := wire.At(record, 0, d.arch.BigEndian)
	kind, misc, _ := r.U32(), r.U16(), r.U16()
	e.Time = d.Time(record)
	switch kind {
	case recordSample:
		e.Kind = source.Sampled
		d.sample(&r, e)
	case recordMmap2:
		if misc&miscMmapData != 0 {
			return false
		}
		e.Kind, e.PID, e.TID = source.Mapped, id(&r), id(&r)
		e.Mapping = mapping(&r, misc)
	case recordComm:
		e.Kind, e.PID, e.TID, e.Name = source.Renamed, id(&r), id(&r), strings.Clone(r.CString())
		if misc&miscCommExec != 0 {
			e.Kind = source.Execed
		}
	case recordFork, recordExit:
		e.Kind, e.PID, e.ParentPID, e.TID, e.ParentTID = source.Forked, id(&r), id(&r), id(&r), id(&r)
		if kind == recordExit {
			e.Kind = source.Exited
		}
	default:
		return false
	}
	return !r.Failed()
}

func id(r *wire.Reader) int { return int(r.Int(4)) }

func mapping(r *wire.Reader, misc uint16) source.Mapping {
	m := source.Mapping{Start: r.U64()}
	m.End, m.Offset = m.Start+r.U64(), r.U64()
	identity := wire.At(r.Bytes(24), 0, r.BigEndian)
	if misc&miscMmapBuildID != 0 {
		size := identity.U8()
		identity.Skip(3)
		m.BuildID = string(identity.Bytes(uint64(size)))
	} else {
		identity.Skip(8) // the device, which stat spells differently on btrfs and overlayfs
		m.Inode, m.Generation = identity.U64(), identity.U64()
	}
	r.Skip(8) // protection and flags
	m.Path = strings.Clone(r.CString())
	return m
}

func (d *Decoder) sample(r *wire.Reader, e *source.Event) {
	s := &e.Sample
	r.Skip(d.size(SampleIdentifier | SampleIP))
	e.PID, e.TID = id(r), id(r)
	r.Skip(d.size(SampleTime | SampleAddr | SampleID | SampleStreamID | SampleCPU))
	s.Weight, s.Kernel, s.User, s.Regs.Known, s.Stack.Bytes = 1, s.Kernel[:0], source.NoUser, 0, nil
	if d.sampleType&SamplePeriod != 0 {
		s.Weight = r.U64()
	}
	if d.sampleType&SampleCallchain != 0 {
		kernelFrames(r, s)
	}
	if d.sampleType&SampleRegsUser != 0 {
		d.userRegisters(r, s)
	}
	if d.sampleType&SampleStackUser != 0 {
		if room := r.Bytes(r.U64()); len(room) > 0 {
			s.Stack.Addr, s.Stack.Bytes = s.Regs.Values[d.arch.SP], room[:min(r.U64(), uint64(len(room)))]
		}
	}
}

func kernelFrames(r *wire.Reader, s *source.Sample) {
	// A chain is divided by markers, which are small negative numbers.
	const contextKernel, lowestMarker = 1<<64 - 128, 1<<64 - 4095
	inKernel := false
	for count := r.U64(); count > 0 && !r.Failed(); count-- {
		if pc := r.U64(); pc >= lowestMarker {
			inKernel = pc == contextKernel
		} else if inKernel {
			s.Kernel = append(s.Kernel, pc)
		}
	}
}

func (d *Decoder) userRegisters(r *wire.Reader, s *source.Sample) {
	abi := r.U64() // 1 for a 32-bit process, 2 for a 64-bit one
	if abi == 0 {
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
}
