package source

import "github.com/unspool/unspool/unwind"

// Captured is unwind.Windows for a sample that has hundreds, a few for each frame.
// A walk reads them in about the order in which they were copied, so a search
// starts where the last one ended.
type Captured struct {
	unwind.Windows
	// large is the last stack, and behind the last window that was far out of order.
	large, behind unwind.Window
	next          int
}

// Window implements unwind.Memory.
func (c *Captured) Window(addr uint64) (unwind.Window, unwind.Stop) {
	const small, lookBack = 256, 8
	if addr-c.large.Addr < uint64(len(c.large.Bytes)) {
		return c.large, unwind.Unstopped
	}
	if addr-c.behind.Addr < uint64(len(c.behind.Bytes)) {
		return c.behind, unwind.Unstopped
	}
	at := max(0, c.next-lookBack)
	for range c.Windows {
		if w := &c.Windows[at]; addr-w.Addr < uint64(len(w.Bytes)) {
			switch {
			case len(w.Bytes) > small:
				c.large = *w
			case at < c.next-lookBack:
				c.behind = *w
			default:
				c.next = at
			}
			return *w, unwind.Unstopped
		}
		if at++; at == len(c.Windows) {
			at = 0
		}
	}
	return unwind.Window{}, unwind.NotCaptured
}
