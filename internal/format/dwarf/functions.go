package dwarf

import "iter"

// PlainNames yields the code of each function with its DW_AT_name, where a source map
// has its linkage name. The names point into the sections. Damage ends a unit.
func (d *Data) PlainNames() iter.Seq2[Range, string] {
	return func(yield func(Range, string) bool) {
		var e entry
		for _, u := range d.units {
			if !u.readRoot() {
				continue
			}
			abbrevs := u.abbrevTable()
			for r := u.entries(u.firstEntry); r.Len() > 0; {
				code := r.ULEB()
				if code == 0 {
					continue
				}
				a := abbrevs.get(code)
				if a == nil {
					break
				}
				if u.read(&r, a, &e); !a.function || !a.hasCode || a.inlined {
					continue
				}
				for span := range u.ranges(&e) {
					if !yield(span, u.attrText(&e, atName)) {
						return
					}
				}
			}
		}
	}
}
