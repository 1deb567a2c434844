//go:build linux

package qemu

import (
	"bytes"
	"fmt"
	"math"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/gdbstub"
)

func (s *Sampler) findBase(program *image.Image, entry uint64) error {
	regions, _ := live.Regions(s.pid)
	layout := program.Layout()
	for _, r := range regions {
		if linked, ok := program.AddrOf(image.Offset(r.Offset)); ok && r.Path == program.Path() {
			s.base = r.Start - (entry - uint64(layout.Entry) + uint64(linked))
			return nil
		}
	}
	return fmt.Errorf("%s did not map %s, so its memory cannot be found", gdbstub.Emulator(s.arch), program.Path())
}

type guestHost struct {
	source.Host
	sampler *Sampler
}

func (h guestHost) Read(_ int, addr uint64, p []byte) int { return h.sampler.read(addr, p) }

// Host returns host with the program's addresses in place of the emulator's.
func (s *Sampler) Host(host source.Host) source.Host { return guestHost{host, s} }

func (s *Sampler) read(addr uint64, p []byte) int { return live.Read(s.pid, addr+s.base, p) }

// updateMappings takes all that the program may run for code, since the emulator
// makes none of its memory executable.
func (s *Sampler) updateMappings(pc uint64) {
	maps, _ := live.Maps(s.pid)
	if r := live.RegionFrom(s.code, pc+s.base); bytes.Equal(maps, s.maps) && r != nil && r.Start <= pc+s.base {
		return
	}
	old := s.code
	s.maps, s.code = maps, nil
	for _, r := range live.ParseRegions(maps) {
		m := r.Mapping
		m.Start, m.End = m.Start-s.base, m.End-s.base
		isCode := m.File() != "" && !r.Writable || m.Start <= pc && pc < m.End || r.IsIn(old)
		// Signal handlers return to the first byte of a page of their own.
		if r.Path == "" && !r.Writable && m.End-m.Start == capture.PageSize {
			m.Start, isCode = m.Start-1, true
		}
		if !isCode || r.Executable || m.End-1 > math.MaxUint64>>(64-8*s.arch.WordSize) {
			continue
		}
		if s.code = append(s.code, r); !r.IsIn(old) {
			s.emit(source.Event{Kind: source.Mapped, TID: s.pid, Mapping: m})
		}
	}
}
