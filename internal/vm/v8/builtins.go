package v8

import (
	"bytes"

	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/unwind"
)

// Holds implements vm.Runtime.
func (r *runtime) Holds(addr uint64) bool { return len(r.builtins.At(addr-r.bias)) > 0 }

// original returns the address in the binary of a builtin that is in a known copy.
// V8 copies them all next to its generated code, so that calls can be short.
func (r *runtime) original(addr uint64) (uint64, bool) {
	for _, start := range r.copies {
		if addr-start < uint64(len(r.builtins.Data)) {
			return addr - start + r.builtins.Addr + r.bias, true
		}
	}
	return 0, false
}

// findCopy reports whether addr is in a new copy, which starts on a page.
func (r *runtime) findCopy(addr uint64) bool {
	const page, compared, mostCopies = 4096, 64, 256
	h, all := &r.heap, r.builtins.Data
	here := h.read(addr&^(page-1), make([]byte, compared))
	// In a stripped binary, some other code may be taken for the first builtins.
	for at := 0; at+page < len(all) && !bytes.Equal(here[1:], here[:compared-1]); at++ {
		next := bytes.Index(all[at:], here)
		if at += next; next < 0 {
			break
		}
		start, middle := addr&^(page-1)-uint64(at), len(all)/2
		if bytes.Equal(h.read(start+uint64(middle), make([]byte, page)), all[middle:][:page]) {
			r.copies = append(r.copies[max(0, len(r.copies)-mostCopies):], start)
			return true
		}
	}
	return false
}

// isReturnAddress reports whether a call in V8's own code, or in code that it may
// have generated, ends at addr.
func (r *runtime) isReturnAddress(addr uint64) bool {
	const longestCall = 16
	text := r.builtins
	text.Addr += r.bias
	if original, ok := r.original(addr); ok {
		addr = original
	} else if c := r.codes.find(addr - 1); c != nil {
		if _, ok := r.set.CallBefore(c.text(), addr); ok {
			return true
		}
	}
	if !r.Holds(addr) {
		text = isa.Bytes{Addr: addr - longestCall, Data: r.heap.read(addr-longestCall, make([]byte, longestCall))}
	}
	_, ok := r.set.CallBefore(text, addr)
	return ok
}

func (r *runtime) builtinShape(pc unwind.PC) shape {
	s, known := r.shapes[pcKey(pc)]
	if !known {
		s = remember(r.shapes, pcKey(pc), r.shapeIn(isa.Bytes{}, pc))
	}
	return s
}
