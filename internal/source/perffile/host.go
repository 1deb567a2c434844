package perffile

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/jitdump"
	"github.com/unspool/unspool/internal/format/kallsyms"
	"github.com/unspool/unspool/internal/rootfs"
	"github.com/unspool/unspool/internal/source"
)

// A host is the source.Host of a recording. It uses a binary only if that is known
// to be the one that ran, or if the user vouches for it with a sysroot.
type host struct {
	facts   *facts
	loader  *image.Loader
	sysroot *rootfs.View // may be nil
	known   map[identity]*source.Binary
	// launched has the processes whose exec was recorded.
	launched map[int]bool

	// The kernel's code started at kernelStart.
	mu                     sync.Mutex
	kernelStart, kernelEnd uint64
	kernelID               string
	kernel                 func() kernelTable
}

type identity struct {
	path, buildID     string
	inode, generation uint64
}

type kernelTable interface {
	Find(addr uint64) (kallsyms.Function, bool)
	Start() uint64
}

func newHost(f *facts, sysroot string, loader *image.Loader) (h *host, err error) {
	h = &host{facts: f, loader: loader, known: map[identity]*source.Binary{}, launched: map[int]bool{}}
	h.kernel = sync.OnceValue(h.findKernel)
	if sysroot != "" {
		if h.sysroot, err = rootfs.Dir(sysroot); err != nil {
			return nil, fmt.Errorf("--sysroot: %w", err)
		}
	}
	return h, nil
}

func (h *host) close() {
	if h.Sweep(func(*source.Binary) bool { return false }); h.sysroot != nil {
		h.sysroot.Close()
	}
}

func (*host) Forked(int, int)              {}
func (h *host) Forget(pid int)             { delete(h.launched, pid) }
func (*host) Read(int, uint64, []byte) int { return 0 }
func (h *host) Len() int                   { return len(h.known) }

func (*host) CopyFromMemory(*source.Binary, int, uint64) (*image.Image, error) {
	return nil, errors.ErrUnsupported
}

func (*host) Describe(pid int) []source.Event {
	if pid == 0 {
		return []source.Event{{Kind: source.Execed, Name: "swapper"}}
	}
	return []source.Event{{Kind: source.Execed, Name: "[unknown]"}}
}

func (h *host) Sweep(needed func(*source.Binary) bool) { source.Sweep(h.known, needed) }

func (h *host) Open(_ int, m *source.Mapping) *source.Binary {
	id := identity{m.File(), cmp.Or(m.BuildID, h.facts.buildIDs[m.Path]), m.Inode, m.Generation}
	// A JIT that never makes its code writable maps it twice, from a memfd.
	if id.path == "" || strings.HasPrefix(id.path, "/memfd:") && id.buildID == "" {
		return &source.Binary{Path: source.AnonymousPath, Anonymous: true}
	}
	if jitdump.IsInjected(id.path) {
		id.generation = 0 // perf makes one up
		return &source.Binary{Path: id.path, Anonymous: true, Generated: func() (*image.Image, error) {
			return h.find(id, hex.EncodeToString([]byte(id.buildID)))
		}}
	}
	// The header has one id for a path: that of the file which was there at the end.
	if h.known[id] == nil && m.BuildID == "" && h.wasReplacedMeanwhile(id) {
		h.known[id] = &source.Binary{Path: id.path, Err: fmt.Errorf("%s was replaced during the recording; perf record --buildid-mmap tells the builds apart", id.path)}
	}
	if h.known[id] == nil {
		binary := &source.Binary{Path: id.path, BuildID: hex.EncodeToString([]byte(id.buildID))}
		if binary.Image, binary.Err = h.find(id, binary.BuildID); binary.Image != nil {
			binary.BuildID = binary.Image.BuildID()
		}
		h.known[id] = binary
	}
	return h.known[id]
}

func (h *host) wasReplacedMeanwhile(id identity) bool {
	disk, err := rootfs.Host{}.Open(id.path)
	if err != nil {
		return false
	}
	defer disk.Close()
	written := rootfs.Modified(disk)
	return !h.facts.began.IsZero() && !written.Before(h.facts.began) && !written.After(h.facts.ended) && id.inode != 0 && !rootfs.IsInode(disk, id.inode, id.generation)
}

// cached returns the path of a file in perf's build-id cache.
func cached(buildID, name string) string {
	home, _ := os.UserHomeDir()
	return filepath.Join(cmp.Or(os.Getenv("PERF_BUILDID_DIR"), filepath.Join(home, ".debug")), ".build-id", buildID[:2], buildID[2:], name)
}

func (h *host) find(id identity, buildID string) (*image.Image, error) {
	candidates := rootfs.Places(h.sysroot, id.path)
	if id.path == source.VDSOPath {
		if im := runningVDSO(h.loader); im != nil && (sameBuild(buildID, im.BuildID()) || buildID == "" && isRunningKernel(h.facts)) {
			return im, nil
		}
		candidates = nil
	}
	if buildID != "" {
		for _, name := range []string{"elf", "vdso"} {
			candidates = append(candidates, rootfs.Place{Files: rootfs.Host{}, Path: cached(buildID, name)})
		}
	}

	var failure error
	for _, c := range candidates {
		im, err := h.try(c.Files, c.Path, id, buildID)
		if err == nil {
			return im, nil
		}
		if failure == nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
	}
	return nil, fmt.Errorf("%w; pass --sysroot with the files that ran", cmp.Or(failure, fmt.Errorf("%s was not found", id.path)))
}

func (h *host) try(files image.Files, path string, id identity, buildID string) (*image.Image, error) {
	disk, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	overwritten := !h.facts.ended.IsZero() && rootfs.Modified(disk).After(h.facts.ended)
	if _, onHost := files.(rootfs.Host); onHost && buildID == "" && (overwritten || !rootfs.IsInode(disk, id.inode, id.generation)) {
		return nil, errors.Join(fmt.Errorf("%s may not be the file that ran, as the recording has no build id for it", path), disk.Close())
	}
	im, err := h.loader.FromFile(disk, files)
	if err == nil && buildID != "" && !sameBuild(buildID, im.BuildID()) {
		im.Close()
		return nil, fmt.Errorf("%s is another build than the one that ran", path)
	}
	return im, err
}

// sameBuild allows for perf, which cuts or pads every id to 20 bytes.
func sameBuild(recorded, actual string) bool {
	const digits = 40
	return recorded != "" && actual != "" && strings.TrimRight(recorded, "0") == strings.TrimRight(actual[:min(len(actual), digits)], "0")
}

const kernelPath = "[kernel.kallsyms]"

func (h *host) mapKernel(m *source.Mapping) {
	if strings.HasPrefix(m.Path, kernelPath) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.kernelStart, h.kernelEnd, h.kernelID = cmp.Or(m.Offset, m.Start), m.End, cmp.Or(m.BuildID, h.facts.buildIDs[kernelPath])
	}
}

func (h *host) findKernel() kernelTable {
	if table := runningKernel(h.kernelID, h.facts); table != nil && table.Start() != 0 {
		return table
	}
	table := new(kallsyms.Table)
	if h.kernelID != "" {
		if f, err := (rootfs.Host{}).Open(cached(hex.EncodeToString([]byte(h.kernelID)), "kallsyms")); err == nil {
			defer f.Close()
			table, _ = kallsyms.Parse(f)
		}
	}
	return table
}

// KernelSymbol allows for a table of another boot, which has the kernel proper at
// another address, and its modules anywhere.
func (h *host) KernelSymbol(addr uint64) (image.Symbol, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.kernelStart == 0 {
		return image.Symbol{}, false
	}
	table := h.kernel()
	shift := table.Start() - h.kernelStart
	f, ok := table.Find(addr + shift)
	ok = ok && (shift == 0 || h.kernelStart <= addr && addr < h.kernelEnd)
	return image.Symbol{Name: f.Name, Start: image.Addr(f.Start - shift), End: image.Addr(f.End - shift)}, ok
}
