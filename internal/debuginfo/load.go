package debuginfo

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/unspool/unspool/internal/format/dwarf"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/mapped"
	"github.com/unspool/unspool/internal/srcmap"
)

// loadDWARF reads the sections of a file, decompressing them side by side.
// Those of a split file have a suffix.
func loadDWARF(file *elffile.File, suffix string) (*dwarf.Data, error) {
	sections := dwarf.Sections{BigEndian: file.BigEndian()}
	var group errgroup.Group
	for name, contents := range sections.ByName() {
		section := file.Section(".debug_" + name + suffix)
		if name == "cu_index" {
			section = file.Section(".debug_cu_index")
		}
		// With type units, a .dwo has several sections of one name. The
		// compilation unit is in the last.
		for _, s := range file.Sections {
			if section != nil && s.Name == section.Name {
				section = s
			}
		}
		if !elffile.Compressed(section) {
			*contents = file.Raw(section)
			continue
		}
		group.Go(func() (err error) {
			return errors.Join(mapped.Guard(func() { *contents, err = file.Contents(section) }), err)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return dwarf.New(sections), nil
}

// A source compiles the units of a debug file.
type source struct {
	finder *Finder
	file   *elffile.File
	data   *dwarf.Data
	// partial is set if a part that all units may need is missing.
	partial bool
	// pack returns the binary's .dwp, or nil.
	pack func() *dwarf.Data
}

func (f *Finder) openSource(file *elffile.File) (*source, error) {
	s := &source{finder: f, file: file}
	s.pack = sync.OnceValue(s.findPackage)
	var err error
	if s.data, err = loadDWARF(file, ""); err != nil {
		return nil, err
	}
	supplement, err := f.supplement(file)
	if supplement != nil {
		s.data.Supplement, err = loadDWARF(supplement, "")
	}
	if err != nil {
		s.partial = true
		f.Report(err)
	}
	return s, nil
}

func (s *source) findPackage() *dwarf.Data {
	for _, name := range []string{s.finder.binary.Path, strings.TrimSuffix(s.file.Path, ".debug")} {
		// Each unit in a package is matched by its own id.
		if file := s.finder.try(s.finder.Files, name+".dwp", func(*elffile.File) bool { return true }); file != nil {
			data, err := loadDWARF(file, ".dwo")
			if err == nil {
				return data
			}
			s.finder.Report(err)
		}
	}
	return nil
}

// compile returns the source map of a unit, and whether nothing was missing.
func (s *source) compile(unit int, code dwarf.Code) (table *srcmap.Table, whole bool) {
	name, compDir := s.data.SplitName(unit)
	if name != "" {
		var err error
		if table, err = s.compileSplit(unit, code, name, compDir); err == nil {
			return table, !s.partial
		}
		s.finder.Report(fmt.Errorf("%s: inlined functions are missing: %s: %w", s.finder.binary.Path, name, err))
	}
	table, err := s.data.Compile(unit, code, nil)
	if err != nil {
		s.finder.Report(fmt.Errorf("%s: %w", s.file.Path, err))
	}
	return table, err == nil && name == "" && !s.partial
}

func (s *source) compileSplit(unit int, code dwarf.Code, name, compDir string) (table *srcmap.Table, err error) {
	err = errors.New("not found")
	if pack := s.pack(); pack != nil {
		if table, err = s.data.Compile(unit, code, pack); err == nil {
			return table, nil
		}
	}
	beside := path.Dir(s.finder.binary.Path)
	built := name
	for _, dir := range []string{compDir, beside} {
		if !path.IsAbs(built) {
			built = path.Join(dir, built)
		}
	}
	for _, candidate := range []string{built, path.Join(beside, name), path.Join(beside, path.Base(name))} {
		if disk, openErr := s.finder.Files.Open(candidate); openErr == nil {
			var file *elffile.File
			if file, err = elffile.Open(disk); err == nil {
				if table, err = s.compileFrom(file, unit, code); err == nil {
					return table, nil
				}
			}
		}
	}
	return nil, err
}

// compileFrom closes a .dwo at once, since a binary can have thousands.
func (s *source) compileFrom(file *elffile.File, unit int, code dwarf.Code) (*srcmap.Table, error) {
	defer file.Close()
	split, err := loadDWARF(file, ".dwo")
	if err != nil {
		return nil, err
	}
	return s.data.Compile(unit, code, split)
}
