//go:build linux

package live

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/unwind"
)

// Read fills p from the memory of a process, and returns how much it got.
func Read(pid int, addr uint64, p []byte) int {
	if len(p) == 0 {
		return 0
	}
	local := []unix.Iovec{{Base: &p[0]}}
	local[0].SetLen(len(p))
	n, _ := unix.ProcessVMReadv(pid, local, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(p)}}, 0)
	return max(n, 0)
}

// ReadAll is Read for up to 1,024 windows, none of them empty. It empties those
// that it cannot read whole.
func ReadAll(pid int, windows []unwind.Window) {
	local, remote := make([]unix.Iovec, len(windows)), make([]unix.RemoteIovec, len(windows))
	for i, w := range windows {
		local[i].Base, remote[i] = &w.Bytes[0], unix.RemoteIovec{Base: uintptr(w.Addr), Len: len(w.Bytes)}
		local[i].SetLen(len(w.Bytes))
	}
	// A call ends at the first that fails.
	for i := 0; i < len(windows); i++ {
		n, _ := unix.ProcessVMReadv(pid, local[i:], remote[i:], 0)
		for ; i < len(windows) && n >= len(windows[i].Bytes); i++ {
			n -= len(windows[i].Bytes)
		}
		if i < len(windows) {
			windows[i].Bytes = nil
		}
	}
}

// Read implements source.Host.
func (*Host) Read(pid int, addr uint64, p []byte) int { return Read(pid, addr, p) }

// VDSO reads this process's own, which is that of every process of its word size.
func VDSO(loader *image.Loader, files image.Files) (*image.Image, error) {
	regions, _ := Regions(os.Getpid())
	for _, r := range regions {
		if r.Path == source.VDSOPath {
			data := make([]byte, r.End-r.Start)
			return loader.FromMemory(source.VDSOPath, data[:Read(os.Getpid(), r.Start, data)], 0, files)
		}
	}
	return nil, errors.New("this process has no vdso")
}

func (h *Host) openVDSO() *source.Binary {
	binary := &source.Binary{Path: source.VDSOPath}
	if binary.Image, binary.Err = VDSO(h.loader, h.own); binary.Err == nil {
		binary.BuildID = binary.Image.BuildID()
	}
	return binary
}

// maxCopied bounds a binary that is rebuilt from a process's memory.
const maxCopied = 512 << 20

// CopyFromMemory rebuilds a binary whose file is gone, from a process that
// still has it mapped at addr. The copy has unwind tables and exported symbols.
func (h *Host) CopyFromMemory(binary *source.Binary, pid int, addr uint64) (*image.Image, error) {
	regions, err := Regions(pid)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(regions, func(r Region) bool { return r.Start <= addr && addr < r.End })
	if at < 0 || strings.TrimSuffix(regions[at].Path, " (deleted)") != binary.Path {
		return nil, errors.New("it is no longer mapped")
	}
	code := regions[at]
	regions = slices.DeleteFunc(regions, func(r Region) bool { return r.Inode != code.Inode || r.Path != code.Path })
	var size uint64
	for _, r := range regions {
		size = max(size, r.Offset+r.End-r.Start)
	}
	if size > maxCopied {
		return nil, errors.New("it is too large to copy from memory")
	}
	data := make([]byte, size)
	// Where segments share a page of the file, the later mapping is the one
	// that was relocated.
	for _, r := range regions {
		Read(pid, r.Start, data[r.Offset:][:r.End-r.Start])
	}
	elffile.DropSections(data) // most of what they describe is never mapped
	file, err := elffile.New(binary.Path, data)
	if err != nil {
		return nil, err
	}
	linked, _ := file.AddrOf(addr - code.Start + code.Offset)
	im, err := h.loader.FromMemory(binary.Path, data, addr-linked, binary.Files)
	if err == nil && binary.BuildID != "" && im.BuildID() != binary.BuildID {
		im.Close()
		return nil, errors.New("another build is mapped there now")
	}
	return im, err
}
