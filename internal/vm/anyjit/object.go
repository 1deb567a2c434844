package anyjit

import (
	"bytes"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/unwind"
)

// An object is generated code that an ELF file describes.
type object struct {
	image *image.Image
	// bias is how far the process's addresses are above the image's.
	bias uint64
	// code returns the instructions in a range of the process, or nil.
	code func(start, end uint64) []byte
	// pieces are by address, and by where they start.
	pieces map[uint64]*piece
}

func newObject(im *image.Image, bias uint64, code func(start, end uint64) []byte) *object {
	return &object{im, bias, code, map[uint64]*piece{}}
}

// piece returns the function that holds an address, or nil.
func (o *object) piece(addr uint64) *piece {
	if p, known := o.pieces[addr]; known || o.image == nil {
		return p
	}
	symbol, _ := o.image.Symbol(image.Addr(addr - o.bias))
	if symbol.Name == "" {
		if frames := o.image.Frames(nil, image.Addr(addr-o.bias)); len(frames) > 0 {
			symbol.Name = frames[len(frames)-1].Function
		}
	}
	start, end := uint64(symbol.Start)+o.bias, uint64(symbol.End)+o.bias
	if symbol.Start == symbol.End {
		start, end = addr, addr
	}
	p := o.pieces[start]
	if p == nil && symbol.Name != "" {
		p = newPiece(symbol.Name, start, end)
		p.keep(o.code(start, end))
		p.positions = func(addr uint64) []vm.Position { return o.positions(p.code.Function, addr) }
		p.table = func(pc unwind.PC) unwind.Rule {
			pc.Addr -= o.bias
			return *o.image.TableRule(pc)
		}
		o.pieces[start] = p
	}
	o.pieces[addr] = p
	return p
}

func (o *object) positions(own vm.Function, addr uint64) (positions []vm.Position) {
	for _, f := range o.image.Frames(nil, image.Addr(addr-o.bias)) {
		positions = append(positions, vm.Position{Function: vm.Function{Name: f.Function}, File: f.File, Line: f.Line})
	}
	if positions == nil {
		positions = make([]vm.Position, 1)
	}
	positions[len(positions)-1].Function = own
	return positions
}

// close leaves only the pieces, with the Spots and Rules that they have.
func (o *object) close() {
	if o == nil {
		return
	}
	o.image.Close()
	o.image, o.code = nil, nil
	for _, p := range o.pieces {
		if p != nil {
			p.positions, p.table = nil, nil
		}
	}
}

// An injection is a library that perf inject has made, at one address.
type injection struct {
	path  string
	start uint64
}

// injectedPiece returns nil if the library is missing.
func (j *JIT) injectedPiece(m *vm.Mapping, addr uint64) *piece {
	key := injection{m.Path, m.Start - m.Offset}
	o, known := j.injected[key]
	if !known {
		var err error
		if o, err = loadInjected(m); err != nil {
			j.Note("some of the libraries that perf inject made are missing or damaged, so their code has no names")
		}
		j.injected[key] = o
	}
	if o == nil {
		return nil
	}
	return o.piece(addr)
}

// loadInjected keeps no file open, as there can be more of them than descriptors.
func loadInjected(m *vm.Mapping) (*object, error) {
	file, err := m.Generated()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var data []byte
	file.Inspect(func(f *elffile.File) { data = bytes.Clone(f.Range(0, maxObjectSize)) })
	im, err := image.FromObject(m.Path, data)
	if err != nil {
		return nil, err
	}
	// perf puts each byte at the address that is its offset.
	bias := m.Start - m.Offset
	return newObject(im, bias, func(start, end uint64) []byte {
		if start-bias > end-bias || end-bias > uint64(len(data)) {
			return nil
		}
		return data[start-bias : end-bias]
	}), nil
}
