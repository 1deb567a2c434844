package record

import (
	"iter"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/vm"
)

// A target is the vm.Target of a process that is being recorded.
type target struct {
	arch    *arch.Arch
	process *process
	host    source.Host
	namer   *namer
	captor  source.Captor // may be nil
	managed *managedNames
}

func (t target) Arch() *arch.Arch               { return t.arch }
func (t target) Read(addr uint64, p []byte) int { return t.host.Read(t.process.PID, addr, p) }
func (t target) Note(text string)               { t.namer.note(text) }
func (t target) Origin() vm.Origin              { return t.host.Origin(t.process.PID) }
func (t target) Renamed(spot *vm.Spot)          { t.managed.name(spot) }

func (t target) Now() time.Duration {
	if t.captor == nil {
		return 0
	}
	return t.captor.Now()
}

func (t target) Mappings() iter.Seq[vm.Mapping] {
	return func(yield func(vm.Mapping) bool) {
		for m := range t.process.space.All() {
			if !yield(t.process.describe(m)) {
				return
			}
		}
	}
}

func (p *process) describe(m *mapping) vm.Mapping {
	return vm.Mapping{
		Start: m.Start, End: m.End, Offset: m.Offset, Path: m.Code.Path, Image: m.Code.Image,
		Inherited: m.Since == p.forkedAt && m.Since != 0, Generated: m.Code.Generated,
	}
}
