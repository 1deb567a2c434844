package process

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elfcore"
	"github.com/unspool/unspool/internal/mapped"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/stopped"
	"github.com/unspool/unspool/unwind"
)

// ReadCore returns the stacks in a core dump of the kernel, gdb or qemu-user.
// It may be cut short, or compressed with zstd.
func ReadCore(path string, o Options) (stacks *Stacks, err error) {
	data, release, err := mapCore(path)
	if err != nil {
		return nil, err
	}
	defer release()
	fault := mapped.Guard(func() { stacks, err = readCore(data, written(path), o) })
	if err = cmp.Or(fault, err); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return stacks, nil
}

func written(path string) time.Time {
	if info, err := os.Stat(path); err == nil {
		return info.ModTime()
	}
	return time.Time{}
}

func readCore(data []byte, written time.Time, o Options) (*Stacks, error) {
	core, err := elfcore.Parse(data)
	if err != nil {
		return nil, err
	}
	files, err := stopped.NewFiles(core.Arch, o.Sysroot, o.DebugDirs)
	if err != nil {
		return nil, err
	}
	defer files.Close()

	m := coreMapper{core, files, stopped.NewCode(core.Arch, core), o.Exe}
	m.code.Origin = stopped.Recorded{Files: files, Process: core.PID, User: core.UID, At: written}
	c := newCollector(core.Arch, m.code, o)
	if core.Missing > 0 {
		c.problems = append(c.problems, fmt.Errorf("the core is cut short by %d bytes; raise ulimit -c, or check the disk", core.Missing))
	}
	if err := m.mapAll(); err != nil {
		c.problems = append(c.problems, err)
	}
	for i := range core.Threads {
		t := Thread{TID: core.Threads[i].TID, Name: core.Name}
		// Every thread has the signal, and gdb gives a live process's one too.
		if signal := core.Threads[i].Signal; i == 0 && !isStop(core, signal) {
			t.Signal = signal
		}
		c.walks = append(c.walks, c.walk(t, &core.Threads[i].Snapshot))
	}
	c.addTasks(core)
	return c.finish(), nil
}

func isStop(core *elfcore.Core, signal int) bool {
	if core.Arch.Family == arch.FamilyMIPS64 {
		return signal == 23
	}
	return signal == 19
}

// A coreMapper finds the binaries of a core.
type coreMapper struct {
	core  *elfcore.Core
	files *stopped.Files
	code  *stopped.Code
	exe   string
}

func (m *coreMapper) mapAll() error {
	anonymous := &stopped.Module{Path: source.AnonymousPath}
	for _, s := range m.core.Segments {
		switch {
		case s.Start == m.core.Auxv[elfcore.AuxVDSO] && len(s.Data) > 0:
			m.code.Map(s.Start, s.End, 0, &stopped.Module{Path: "[vdso]", Open: func() (*image.Image, error) { return m.files.FromMemory("[vdso]", s.Data) }})
		case s.Executable:
			m.code.Map(s.Start, s.End, 0, anonymous)
		}
	}
	if len(m.core.Files) == 0 {
		return m.mapFromLinkMap()
	}
	m.mapListedFiles()
	return nil
}

func (m *coreMapper) mapListedFiles() {
	modules := map[string]*stopped.Module{}
	headers := map[string][]byte{}
	var program string
	for _, f := range m.core.Files {
		if window, stop := m.core.Window(f.Start); f.Offset == 0 && stop == unwind.Unstopped {
			headers[f.Path] = window.Bytes[f.Start-window.Addr:]
		}
		if m.core.Auxv[elfcore.AuxEntry]-f.Start < f.End-f.Start {
			program = f.Path
		}
	}
	for _, f := range m.core.Files {
		// gdb leaves out the segments that it need not store.
		if segment := m.core.Segment(f.Start); segment != nil && !segment.Executable {
			continue
		}
		if modules[f.Path] == nil {
			modules[f.Path] = &stopped.Module{Path: f.Path, Open: func() (*image.Image, error) {
				matches := stopped.SameHeader(headers[f.Path])
				if f.Path == program {
					return m.files.OpenProgram(f.Path, m.exe, matches)
				}
				return m.files.Open(f.Path, matches)
			}}
		}
		m.code.Map(f.Start, f.End, f.Offset, modules[f.Path])
	}
}

func (m *coreMapper) mapFromLinkMap() error {
	command, _, _ := strings.Cut(m.core.Command, " ")
	name := cmp.Or(stopped.Text(m.core, m.core.Auxv[elfcore.AuxExecName]), command)
	im, err := m.files.OpenProgram(name, m.exe, stopped.SameProgram(m.core.Auxv))
	if err != nil {
		// Without it, no library can be found either.
		m.markMissing(0, &stopped.Module{Path: "[unknown]", Open: func() (*image.Image, error) { return nil, nil }}, len(m.core.Segments))
		return err
	}
	links := stopped.NewLinkMap(m.code, m.files, stopped.Loaded(im), m.core.Auxv)
	links.Update(m.core)
	for bias, module := range links.Missing {
		m.markMissing(bias, module, 1)
	}
	return nil
}

// markMissing gives a module the first few segments of code from an address on
// that the core has left out.
func (m *coreMapper) markMissing(from uint64, module *stopped.Module, count int) {
	for _, s := range m.core.Segments {
		if s.Start >= from && s.Executable && len(s.Data) == 0 && count > 0 {
			m.code.Map(s.Start, s.End, s.Start-from, module)
			count--
		}
	}
}
