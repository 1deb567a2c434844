//go:build linux

package bpf

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/cache"
	"github.com/unspool/unspool/internal/format/elfcore"
	"github.com/unspool/unspool/internal/live"
)

// A kernel holds the offsets that the program needs in the running kernel's structures.
type kernel struct {
	Memory, ThreadPointer, SignalStack, SignalStackSize int16 // in task_struct
	StackStart                                          int16 // in mm_struct
	RegionEnd                                           int16 // in vm_area_struct
}

var threadPointerFields = map[arch.Family]string{arch.FamilyAMD64: "thread.fsbase", arch.FamilyARM64: "thread.uw.tp_value"}

// readKernel caches its result, as reading BTF costs as much as seconds of recording.
func readKernel(a *arch.Arch) (k kernel, err error) {
	dir, name := cache.Default(), "bpf-offsets-1-"+live.BootID()
	if data, err := dir.Read(name); err == nil && live.BootID() != "" && json.Unmarshal(data, &k) == nil {
		return k, nil
	}
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		return k, fmt.Errorf("the kernel does not describe its types (CONFIG_DEBUG_INFO_BTF): %w", err)
	}
	offset := func(structure, path string) int16 {
		candidates, _ := spec.AnyTypesByName(structure)
		for _, candidate := range candidates {
			if found, ok := findField(candidate, strings.Split(path, ".")); ok && found < 1<<15 {
				return int16(found)
			}
		}
		err = errors.Join(err, fmt.Errorf("the kernel's %s has no %s", structure, path))
		return 0
	}
	k = kernel{
		offset("task_struct", "mm"), offset("task_struct", threadPointerFields[a.Family]), offset("task_struct", "sas_ss_sp"), offset("task_struct", "sas_ss_size"),
		offset("mm_struct", "start_stack"), offset("vm_area_struct", "vm_end"),
	}
	if err == nil {
		_ = dir.Put(name, func(w io.Writer) error { return json.NewEncoder(w).Encode(k) })
	}
	return k, err
}

func findField(t btf.Type, path []string) (offset uint32, ok bool) {
	var members []btf.Member
	switch composite := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		members = composite.Members
	case *btf.Union:
		members = composite.Members
	}
	for _, m := range members {
		switch {
		case m.Name == path[0] && len(path) == 1:
			return m.Offset.Bytes(), true
		case m.Name == path[0]:
			offset, ok = findField(m.Type, path[1:])
		case m.Name == "":
			offset, ok = findField(m.Type, path)
		}
		if ok {
			return m.Offset.Bytes() + offset, true
		}
	}
	return 0, false
}

// registerSlot returns the place of a register in the kernel's struct pt_regs.
func registerSlot(a *arch.Arch, reg arch.Reg) int {
	if a.Family == arch.FamilyAMD64 {
		return slices.Index(elfcore.AMD64Order, reg)
	}
	return int(reg)
}

// A namespace identifies this process's pid namespace. It is zero for the first one.
type namespace struct{ device, inode uint64 }

func ownNamespace() (namespace, error) {
	const firstInode, minorBits = 0xeffffffc, 20
	var stat unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &stat); err != nil || stat.Ino == firstInode {
		return namespace{}, err
	}
	device := uint64(stat.Dev) //nolint:unconvert // it is narrower on MIPS
	return namespace{uint64(unix.Major(device))<<minorBits | uint64(unix.Minor(device)), stat.Ino}, nil
}
