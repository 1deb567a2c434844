package anyjit

import (
	"time"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/profile"
	"github.com/unspool/unspool/unwind"
)

// A piece is one version of a function, which some sample has been in.
type piece struct {
	code vm.Code
	// Bytes are those of the code, which may not be known.
	isa.Bytes
	// positions and table are nil if the JIT gave no lines, and no unwind table.
	positions func(addr uint64) []vm.Position
	table     func(unwind.PC) unwind.Rule
	// overwritten is the first sample after which the process had other bytes there. If
	// the same ones come back, they may be another function's.
	overwritten time.Duration

	spots map[unwind.PC]*vm.Spot
	rules map[unwind.PC]*unwind.Rule
}

// maxCode bounds the bytes of a piece, and of each of its tables.
const maxCode = profile.MaxCodeBytes

func newPiece(name string, start, end uint64) *piece {
	p := &piece{code: vm.Code{Module: Module, Start: start, End: end}, spots: map[unwind.PC]*vm.Spot{}, rules: map[unwind.PC]*unwind.Rule{}}
	if p.code.Function, p.code.Tier = parseName(name); name == "" {
		p.code.Function.Name = profile.Unnamed(Module, start)
	}
	p.Addr, p.overwritten = start, never
	return p
}

// announced is newPiece in the process's dialect.
func (p *process) announced(name string, start, end uint64) *piece {
	c := newPiece(name, start, end)
	if p.dialect != nil && name != "" {
		c.code.Module = p.dialect.Module()
		c.code.Function, c.code.Tier = p.dialect.ParseName(name)
		p.expand(c)
	}
	return c
}

// expand gives a piece its inlined functions, once the dialect knows them.
func (p *process) expand(c *piece) {
	if c != nil && c.positions == nil && p.dialect != nil {
		if c.positions = p.dialect.Inlines(&c.code); c.positions != nil {
			clear(c.spots)
		}
	}
}

func (p *piece) keep(code []byte) { p.code.Bytes, p.Data = code, code }

// read returns what the process has in a range now, or nil if that is over a limit or not there.
func (p *process) read(start, end, limit uint64) []byte {
	if end-start > limit || end == start || p.Read(end-1, make([]byte, 1)) == 0 {
		return nil
	}
	data := make([]byte, end-start)
	if p.Read(start, data) < len(data) {
		return nil
	}
	return data
}

// within returns the part of some bytes that is in the piece's range.
func (p *piece) within(b isa.Bytes) isa.Bytes {
	start := max(b.Addr, p.code.Start)
	data := b.At(start)
	return isa.Bytes{Addr: start, Data: data[:min(uint64(len(data)), p.code.End-min(start, p.code.End))]}
}

func (p *piece) spot(pc unwind.PC) *vm.Spot {
	if p.spots[pc] == nil {
		positions := []vm.Position{{Function: p.code.Function, File: p.code.Function.File}}
		if p.positions != nil {
			positions = p.positions(pc.Lookup())
		}
		p.spots[pc] = &vm.Spot{Code: &p.code, PC: pc, Positions: positions}
	}
	return p.spots[pc]
}
