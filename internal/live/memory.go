//go:build linux

package live

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/source"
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

// A Region is one line of /proc/PID/maps.
type Region struct {
	source.Mapping
	Executable bool
}

// Regions returns what a process has mapped now.
func Regions(pid int) ([]Region, error) {
	f, err := os.Open(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var regions []Region
	lines := bufio.NewScanner(f)
	for lines.Scan() {
		var r Region
		var permissions, device string
		if _, err := fmt.Sscanf(lines.Text(), "%x-%x %s %x %s %d", &r.Start, &r.End, &permissions, &r.Offset, &device, &r.Inode); err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name(), err)
		}
		if fields := strings.SplitN(lines.Text(), " ", 6); len(fields) == 6 {
			r.Path = strings.TrimLeft(fields[5], " ")
		}
		r.Executable = strings.Contains(permissions, "x")
		regions = append(regions, r)
	}
	return regions, lines.Err()
}

const vdsoPath = "[vdso]"

// openVDSO reads this process's own vdso, which is every 64-bit process's.
func (b *Binaries) openVDSO() *Binary {
	binary := &Binary{Path: vdsoPath, Err: errors.New("this process has no vdso")}
	regions, _ := Regions(os.Getpid())
	for _, r := range regions {
		if r.Path == vdsoPath {
			data := make([]byte, r.End-r.Start)
			data = data[:Read(os.Getpid(), r.Start, data)]
			if binary.Image, binary.Err = b.loader.FromMemory(vdsoPath, data, 0, b.own); binary.Err == nil {
				binary.BuildID = binary.Image.BuildID()
			}
		}
	}
	return binary
}

// maxCopied bounds a binary that is rebuilt from a process's memory.
const maxCopied = 512 << 20

// CopyFromMemory rebuilds a binary whose file is gone, from a process that
// still has it mapped at addr. The copy has unwind tables and exported symbols.
// Unlike the other methods, it may run on any goroutine.
func (b *Binaries) CopyFromMemory(binary *Binary, pid int, addr uint64) (*image.Image, error) {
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
	im, err := b.loader.FromMemory(binary.Path, data, addr-linked, binary.view)
	if err == nil && binary.BuildID != "" && im.BuildID() != binary.BuildID {
		im.Close()
		return nil, errors.New("another build is mapped there now")
	}
	return im, err
}
