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
	SampleRead       = 1 << 4
	SampleCallchain  = 1 << 5
	SampleID         = 1 << 6
	SampleCPU        = 1 << 7
	SamplePeriod     = 1 << 8
	SampleStreamID   = 1 << 9
	SampleRaw        = 1 << 10
	SampleBranches   = 1 << 11
	SampleRegsUser   = 1 << 12
	SampleStackUser  = 1 << 13
	SampleIdentifier = 1 << 16
)

// The types of record.
const (
	RecordMmap        = 1
	RecordLost        = 2
	RecordComm        = 3
	RecordExit        = 4
	RecordFork        = 7
	RecordSample      = 9
	RecordMmap2       = 10
	RecordLostSamples = 13
)

// The flags in a record's header.
const (
	MiscMode   = 7 // a mask
	MiscKernel = 1

	miscCommExec    = 1 << 13
	miscMmapData    = 1 << 13 // the mapping is not executable
	miscMmapBuildID = 1 << 14
)

// HeaderSize is the size of a record's header, whose last two bytes hold the
// size of the whole record.
const HeaderSize = 8

// A Format is the part of a perf_event_attr that shapes an event's records.
type Format struct {
	SampleType, ReadFormat, BranchType, Registers uint64
	// SampleIDAll is set if every record ends with a sample's time and ids.
	SampleIDAll bool
	// NoUserChain is set if call chains have the kernel's frames alone.
	NoUserChain bool
	// Period is the weight of a sample that does not give its own.
	Period    uint64
	BigEndian bool
}

// A Decoder decodes the records of one event.
type Decoder struct {
	Format
	arch      *arch.Arch // nil if stacks cannot be walked
	registers []arch.Reg // in the order of a sample; noRegister for one to skip
}

const noRegister arch.Reg = 255

// NewDecoder returns a Decoder. Its set is nil for an unsupported architecture.
func NewDecoder(f Format, set *RegisterSet) *Decoder {
	d := &Decoder{Format: f}
	if set == nil {
		set = new(RegisterSet)
	}
	d.arch = set.Arch
	for rest := f.Registers; rest != 0; rest &= rest - 1 {
		reg, wanted := set.dwarf[bits.TrailingZeros64(rest)]
		if !wanted {
			reg = noRegister
		}
		d.registers = append(d.registers, reg)
	}
	return d
}

// size returns how many bytes some one-word fields take in this event's records.
func (d *Decoder) size(fields uint64) uint64 {
	return 8 * uint64(bits.OnesCount64(d.SampleType&fields))
}

// field returns a one-word field, or zero if the record lacks it. In a sample it
// comes after the fields before. In another record it comes before those after.
func (d *Decoder) field(record []byte, field, before, after uint64) uint64 {
	r := wire.At(record, 0, d.BigEndian)
	switch kind := r.U32(); {
	case d.SampleType&field == 0 || kind != RecordSample && !d.SampleIDAll:
		return 0
	case kind == RecordSample:
		r.Skip(4 + d.size(before))
	default:
		r.Skip(uint64(r.Len()) - d.size(field|after))
	}
	return r.U64()
}

// Time returns when a record was written, or zero.
func (d *Decoder) Time(record []byte) time.Duration {
	return time.Duration(d.field(record, SampleTime, SampleIdentifier|SampleIP|SampleTID, SampleID|SampleStreamID|SampleCPU|SampleIdentifier))
}

// ID returns the kernel's number for the event that wrote a record, or zero.
func (d *Decoder) ID(record []byte) uint64 {
	if d.SampleType&SampleIdentifier != 0 {
		return d.field(record, SampleIdentifier, 0, 0)
	}
	return d.field(record, SampleID, SampleIP|SampleTID|SampleTime|SampleAddr, SampleStreamID|SampleCPU)
}

// Lost returns how many records a record says were lost.
func (d *Decoder) Lost(record []byte) uint64 {
	r := wire.At(record, 0, d.BigEndian)
	switch r.U32() {
	case RecordLost:
		r.Skip(4 + 8) // the rest of the header, and an event id
	case RecordLostSamples:
		r.Skip(4)
	default:
		return 0
	}
	return r.U64()
}

// Decode fills e from a record, and reports whether that is an event. A
// sample's stack stays in record.
func (d *Decoder) Decode(record []byte, e *source.Event) bool {
	r := wire.At(record, 0, d.BigEndian)
	kind, misc, _ := r.U32(), r.U16(), r.U16()
	e.Time = d.Time(record)
	switch kind {
	case RecordSample:
		e.Kind = source.Sampled
		d.sample(&r, misc, e)
	case RecordMmap, RecordMmap2:
		if misc&miscMmapData != 0 {
			return false
		}
		e.Kind, e.PID, e.TID = source.Mapped, id(&r), id(&r)
		e.Mapping = mapping(&r, kind, misc)
	case RecordComm:
		e.Kind, e.PID, e.TID, e.Name = source.Renamed, id(&r), id(&r), strings.Clone(r.CString())
		if misc&miscCommExec != 0 {
			e.Kind = source.Execed
		}
	case RecordFork, RecordExit:
		e.Kind, e.PID, e.ParentPID, e.TID, e.ParentTID = source.Forked, id(&r), id(&r), id(&r), id(&r)
		if kind == RecordExit {
			e.Kind = source.Exited
		}
	default:
		return false
	}
	return !r.Failed()
}

func id(r *wire.Reader) int { return int(r.Int(4)) }

func mapping(r *wire.Reader, kind uint32, misc uint16) source.Mapping {
	m := source.Mapping{Start: r.U64()}
	m.End, m.Offset = m.Start+r.U64(), r.U64()
	if kind == RecordMmap2 {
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
	}
	m.Path = strings.Clone(r.CString())
	return m
}
