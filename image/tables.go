package image

import (
	"debug/elf"
	"fmt"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/gopcln"
	"github.com/unspool/unspool/internal/rules/cfi"
	"github.com/unspool/unspool/internal/rules/exidx"
	"github.com/unspool/unspool/internal/rules/pdr"
)

func (im *Image) loadEHFrame() *cfi.Table {
	if im.arch == nil {
		return nil
	}
	var frames, header cfi.Section
	if p := im.file.Segment(elf.PT_GNU_EH_FRAME); p != nil {
		header = cfi.Section{Data: im.file.Range(p.Off, p.Filesz), Addr: p.Vaddr}
	}
	if s := im.file.Section(".eh_frame"); s != nil {
		frames = cfi.Section{Data: im.file.Raw(s), Addr: s.Addr}
	} else if frames.Addr, _ = cfi.ParseHeader(im.arch, header); frames.Addr != 0 {
		frames.Data = im.file.At(frames.Addr)
	}
	if text := im.file.CodeSections(); len(text) > 0 {
		frames.Text = text[0].Addr
	}
	// Lookups happen between samples, where they must not wait for the disk.
	im.file.Prefetch(header.Data, frames.Data)
	return cfi.EHFrame(im.arch, frames, header)
}

func (im *Image) loadDebugFrame() *cfi.Table {
	file := im.file
	if file.Section(".debug_frame") == nil {
		file = im.finder.Local()
	}
	if file == nil || im.arch == nil {
		return nil
	}
	data, err := file.Contents(file.Section(".debug_frame"))
	if err != nil {
		im.report(err)
		return nil
	}
	return cfi.DebugFrame(im.arch, data, im.file.IsCode)
}

func (im *Image) loadGoTable() *gopcln.Table {
	if !gopcln.InFile(im.file) {
		return nil
	}
	table, err := gopcln.Open(im.file)
	if err != nil {
		im.report(fmt.Errorf("%s: %w", im.Path(), err))
	}
	return table
}

func (im *Image) exidx() exidx.Table {
	p := im.file.Segment(elf.PT_ARM_EXIDX)
	// Removing the section leaves the segment.
	if p == nil || im.arch.Family != arch.FamilyARM || len(im.file.Sections) > 0 && im.file.Section(".ARM.exidx") == nil {
		return exidx.Table{}
	}
	return exidx.Table{Index: im.file.Range(p.Off, p.Filesz), Addr: p.Vaddr, Text: im.file}
}

func (im *Image) loadProcedures() pdr.Table {
	section, load := im.file.Section(".pdr"), im.file.Segment(elf.PT_LOAD)
	if section == nil || load == nil || im.arch == nil || im.arch.Family != arch.FamilyMIPS64 {
		return nil
	}
	return pdr.Parse(im.arch, im.file.Raw(section), load.Vaddr, im.file.IsCode)
}
