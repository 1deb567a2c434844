package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"regexp"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/debuginfo"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/unwind"
)

// IsDartSnapshot reports whether the binary is the output of Dart's AOT compiler.
func (im *Image) IsDartSnapshot() bool { return im.isDart }

func isDartSnapshot(file *elffile.File) bool {
	_, needsLibraries := file.Dynamic(elf.DT_NEEDED)
	return !needsLibraries && file.Entry == 0 && (file.MayExport("_kDartIsolateSnapshotInstructions") || file.MayExport("_kDartSnapshotText"))
}

// suspendingStub names those that return for their caller, except on x86-64.
var suspendingStub = regexp.MustCompile(`^stub (_iso_stub_)?(Await|Yield|Suspend)`)

// dartRule does without the snapshot's table, which has one row for all the code.
func (im *Image) dartRule(pc unwind.PC) unwind.Rule {
	symbol, _ := findSymbol(im.localSymbols.get(), pc.Lookup())
	return im.analyzer.Dart(pc, im.arch.Family != arch.FamilyAMD64 && suspendingStub.MatchString(symbol.Name))
}

// openPayload finds the snapshot that "dart compile exe" puts after the runtime. The
// file then ends with the snapshot's offset, and a mark.
func (im *Image) openPayload(search debuginfo.Search) {
	const mark = "\xdc\xdc\xf6\xf6\x00\x00\x00\x00"
	rest, marked := bytes.CutSuffix(im.file.All(), []byte(mark))
	if !marked || len(rest) < 8 || im.origin != 0 {
		return
	}
	origin := binary.LittleEndian.Uint64(rest[len(rest)-8:])
	if file, err := im.file.Part(origin); err != nil {
		im.report(err)
	} else {
		im.payload = newImage(file, search, Offset(origin))
	}
}

// At returns the Image that a mapping from an offset of the file belongs to. That is im,
// unless another binary is appended to it. One that is closes with im.
func (im *Image) At(offset Offset) *Image {
	if im.payload != nil && offset >= im.payload.origin {
		return im.payload
	}
	return im
}
