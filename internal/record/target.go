package record

import (
	"iter"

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
}

func (t target) Arch() *arch.Arch               { return t.arch }
func (t target) Read(addr uint64, p []byte) int { return t.host.Read(t.process.PID, addr, p) }
func (t target) Note(text string)               { t.namer.note(text) }

func (t target) Mappings() iter.Seq[vm.Mapping] {
	return func(yield func(vm.Mapping) bool) {
		for m := range t.process.space.All() {
			if !yield(vm.Mapping{Start: m.Start, End: m.End, Offset: m.Offset, Path: m.Code.Path, Image: m.Code.Image}) {
				return
			}
		}
	}
}
