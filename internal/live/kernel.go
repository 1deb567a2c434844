//go:build linux

package live

import (
	"io"
	"os"
	"sync"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/cache"
	"github.com/unspool/unspool/internal/format/kallsyms"
)

// A Kernel names the addresses of the running kernel. Listing its symbols costs
// as much as recording for ten seconds, so those of the kernel proper, which
// last until the next boot, are cached. Those of modules are always read anew.
type Kernel struct {
	cached, current func() *kallsyms.Table
}

// NewKernel reads nothing yet.
func NewKernel() *Kernel {
	dir, k := cache.Default(), &Kernel{current: sync.OnceValue(readKallsyms)}
	k.cached = sync.OnceValue(func() *kallsyms.Table {
		if BootID() == "" {
			return k.current()
		}
		name := "kallsyms-1-" + BootID()
		if data, err := dir.Read(name); err == nil {
			if table, err := kallsyms.Load(data); err == nil {
				return table
			}
		}
		if data := k.current().Permanent(); data != nil {
			_ = dir.Put(name, func(w io.Writer) error { _, err := w.Write(data); return err })
		}
		return k.current()
	})
	return k
}

// readKallsyms gives an empty table if the kernel hides its symbols.
func readKallsyms() *kallsyms.Table {
	f, err := os.Open("/proc/kallsyms")
	if err != nil {
		return new(kallsyms.Table)
	}
	defer f.Close()
	table, _ := kallsyms.Parse(f)
	return table
}

// Find returns the function that holds addr. It is safe for concurrent use.
func (k *Kernel) Find(addr uint64) (kallsyms.Function, bool) {
	if f, ok := k.cached().Find(addr); ok {
		return f, true
	}
	return k.current().Find(addr)
}

// Start returns the address of the kernel's first function, or zero if it is hidden.
func (k *Kernel) Start() uint64 { return k.cached().Start() }

// KernelSymbol implements source.Host.
func (h *Host) KernelSymbol(addr uint64) (image.Symbol, bool) {
	f, ok := h.kernel.Find(addr)
	return image.Symbol{Name: f.Name, Start: image.Addr(f.Start), End: image.Addr(f.End)}, ok
}
