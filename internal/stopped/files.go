package stopped

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/rootfs"
)

// Files finds the binaries of a target that ran elsewhere, or earlier.
type Files struct {
	arch    *arch.Arch
	loader  image.Loader
	sysroot *rootfs.View // may be nil
	opened  []*image.Image
}

// NewFiles returns Files that look in a sysroot, unless that is "", and then on
// this machine, as qemu-user does.
func NewFiles(a *arch.Arch, sysroot string, debugDirs []string) (_ *Files, err error) {
	f := &Files{arch: a, loader: image.Loader{DebugDirs: debugDirs}}
	if sysroot != "" {
		if f.sysroot, err = rootfs.Dir(sysroot); err != nil {
			return nil, fmt.Errorf("--sysroot: %w", err)
		}
	}
	return f, nil
}

// Close closes every binary that was opened.
func (f *Files) Close() {
	for _, im := range f.opened {
		im.Close()
	}
	if f.sysroot != nil {
		f.sysroot.Close()
	}
}

// A Matcher says what is wrong with a binary, if it is not the one that ran.
type Matcher func(*image.Image) error

// Open finds a binary by the path that the target knew it by.
func (f *Files) Open(name string, matches Matcher) (*image.Image, error) {
	return f.open(name, matches, "pass --sysroot with the target's files")
}

// OpenProgram is Open for the target's program, unless the user named that as exe.
func (f *Files) OpenProgram(name, exe string, matches Matcher) (*image.Image, error) {
	if exe == "" {
		return f.open(name, matches, "name the program with --exe")
	}
	im, err := f.loader.Open(exe)
	return f.accept(im, err, matches)
}

func (f *Files) open(name string, matches Matcher, remedy string) (*image.Image, error) {
	var failure error
	for _, c := range rootfs.Places(f.sysroot, name) {
		disk, err := c.Files.Open(c.Path)
		if err == nil {
			var im *image.Image
			im, err = f.loader.FromFile(disk, c.Files)
			if im, err = f.accept(im, err, matches); err == nil {
				return im, nil
			}
		}
		if failure == nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
	}
	return nil, fmt.Errorf("%w; %s", cmp.Or(failure, fmt.Errorf("%s was not found", name)), remedy)
}

// FromMemory reads a binary, such as the vdso, that the target holds whole.
func (f *Files) FromMemory(name string, data []byte) (*image.Image, error) {
	im, err := f.loader.FromMemory(name, bytes.Clone(data), 0, rootfs.Host{})
	return f.accept(im, err, nil)
}

func (f *Files) accept(im *image.Image, err error, matches Matcher) (*image.Image, error) {
	if err != nil {
		return nil, err
	}
	if a := im.Arch(); a == nil || a.Name != f.arch.Name {
		err = fmt.Errorf("%s is not for %s", im.Path(), f.arch.Name)
	} else if matches != nil {
		err = matches(im)
	}
	if err != nil {
		im.Close()
		return nil, err
	}
	f.opened = append(f.opened, im)
	return im, nil
}

func anotherBuild(im *image.Image) error {
	return fmt.Errorf("%s is another build than the one that ran, and was not used", im.Path())
}

// SameHeader matches the binary whose first page is header, which kernels and
// gdb put in a core for this purpose. With no header it matches any.
func SameHeader(header []byte) Matcher {
	return func(im *image.Image) error {
		ran, err := elffile.New("", header)
		if err != nil {
			return nil //nolint:nilerr // there is nothing to compare with
		}
		if ran.BuildID() != "" {
			if hex.EncodeToString([]byte(ran.BuildID())) != im.BuildID() {
				return anotherBuild(im)
			}
			return nil
		}
		// Stripping changes the header, but not where things are loaded.
		loads := slices.DeleteFunc(ran.Progs, func(p *elf.Prog) bool { return p.Type != elf.PT_LOAD })
		same := func(s image.Segment, p *elf.Prog) bool {
			return uint64(s.Start) == p.Vaddr && uint64(s.End-s.Start) == p.Filesz
		}
		if l := im.Layout(); uint64(l.Entry) != ran.Entry || !slices.EqualFunc(l.Segments, loads, same) {
			return anotherBuild(im)
		}
		return nil
	}
}
