package dwarf

import "errors"

// ErrWrongSplitFile says that a .dwo or .dwp file lacks the unit asked for. It
// is then from another build.
var ErrWrongSplitFile = errors.New("it is from another build")

// SplitName returns the .dwo file that completes a unit, and the directory
// where that was compiled. The name is "" if the unit is whole.
func (d *Data) SplitName(index int) (name, compDir string) {
	u := d.units[index]
	if !u.readRoot() {
		return "", ""
	}
	return u.attrText(&u.root, atSplitName), u.attrText(&u.root, atCompDir)
}

// splitUnit returns the unit of a .dwo or .dwp file that completes skeleton.
func (d *Data) splitUnit(skeleton *unit) *unit {
	sections := d.Sections
	if d.CUIndex != nil && !d.narrowToUnit(&sections, skeleton.splitID) {
		return nil
	}
	// The units get a skeleton, so they must be this call's own.
	for _, u := range New(sections).units {
		if u.readRoot() && u.splitID == skeleton.splitID {
			u.skeleton = skeleton
			return u
		}
	}
	return nil
}

// narrowToUnit cuts the sections of a package down to the parts that one unit
// contributed (DWARF 5, 7.3.5).
func (d *Data) narrowToUnit(s *Sections, id uint64) bool {
	const headerSize = 16
	r := d.reader(d.CUIndex, 0)
	standard := r.U16() == 5 // the GNU extension has a 32-bit 2 here
	r.Skip(2)
	columns, units, slots := uint64(r.U32()), uint64(r.U32()), uint64(r.U32())
	if 12*slots+4*columns > uint64(r.Len()) {
		return false
	}
	word := func(at uint64, size int) uint64 {
		r := d.reader(d.CUIndex, at)
		return r.Uint(size)
	}

	var row uint64
	for i, stride := uint64(0), id>>32|1; i < slots && row == 0; i++ {
		slot := (id + i*stride) & (slots - 1)
		if row = word(headerSize+8*slots+4*slot, 4); row == 0 {
			return false
		}
		if word(headerSize+8*slot, 8) != id {
			row = 0
		}
	}
	if row == 0 {
		return false
	}

	parts := map[uint64]*[]byte{1: &s.Info, 3: &s.Abbrev, 6: &s.StrOffsets}
	if standard {
		parts[8] = &s.RngLists
	}
	// A row of section ids heads the offsets, and the sizes follow those.
	table := headerSize + 12*slots
	for column := range columns {
		cell := func(row uint64) uint64 { return word(table+4*(row*columns+column), 4) }
		if section := parts[cell(0)]; section != nil {
			part := d.reader(*section, cell(row))
			*section = part.Bytes(cell(units + row))
		}
	}
	return true
}
