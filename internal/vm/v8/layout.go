package v8

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"strings"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
)

// constantPrefix starts the names of the integers that V8 exports for debuggers.
const constantPrefix = "v8dbg_"

// A release has what those leave out. Its offsets count words.
type release struct {
	// In a Code: the deoptimization data, and after it the table of positions.
	codeData uint64
	// In a BytecodeArray.
	bytecodePositions uint64
	// In an Isolate: the anchor of a fast C call, and the fp of the last exit frame.
	fastFP, fastPC, exitFP uint64
	// reentrant is set if a fast call can lead back to JavaScript.
	reentrant  bool
	regexpKind uint32
	// positionFlags is how many bits stand below each step of a table of positions.
	positionFlags uint8
	// For Maglev: the mode of the relocation that has an exit's position, how many bytes
	// past the exit that is, and the offset in bytes of a table's count of safepoints.
	pastExit       int32
	positionMode   int
	safepointCount uint64
	// missing stands in for constants that other releases export.
	missing constants
}

// releases are by V8's major and minor version, which a line of Node keeps.
var releases = map[[2]int64]release{
	{10, 2}: {codeData: 2, bytecodePositions: 4, fastFP: 32, fastPC: 33, exitFP: 2215, regexpKind: 3, positionFlags: 1, missing: constants{
		"DeoptimizationDataLiteralArrayIndex": 2, "DeoptimizationDataOptimizationIdIndex": 5,
		"DeoptimizationDataSharedFunctionInfoIndex": 6, "DeoptimizationDataInliningPositionsIndex": 7,
	}},
	{11, 3}: {codeData: 2, bytecodePositions: 4, fastFP: 29, fastPC: 30, exitFP: 48, regexpKind: 3, positionFlags: 1, missing: constants{
		"class_Code__instruction_start": 40, "class_Code__flags": 48, "class_Code__instruction_size": 56,
	}},
	{12, 4}: {codeData: 1, bytecodePositions: 3, fastFP: 30, fastPC: 31, exitFP: 34, regexpKind: 3, positionFlags: 1, positionMode: 15},
	{13, 6}: {codeData: 1, bytecodePositions: 3, fastFP: 37, fastPC: 36, exitFP: 40, reentrant: true, regexpKind: 3, positionFlags: 1, positionMode: 17, safepointCount: 4},
	{14, 6}: {codeData: 1, bytecodePositions: 3, fastFP: 38, fastPC: 37, exitFP: 41, reentrant: true, regexpKind: 4, positionFlags: 2, pastExit: 4, positionMode: 17, safepointCount: 4},
}

// A layout has link-time addresses. Its offsets are from the start of an object.
type layout struct {
	arch  *arch.Arch
	image *image.Image
	set   *isa.Set
	word  uint64
	release
	rules frameRules

	builtins isa.Bytes
	// bytecodeSizes has a row for each width of operands. It may be nil.
	bytecodeSizes []byte

	smiShift                                                uint8
	mapType, closureShared                                  uint64
	sharedName, sharedScript, sharedFlags                   uint64
	scriptName, scriptSource, scriptLineEnds                uint64
	stringLength, stringData, scopeLocals, scopeFirstLocal  uint64
	bytecodeData, codeStart, codeSize, codeFlags, codeBegin uint64
	deoptLiterals, deoptID, deoptShared, deoptInlining      uint64
	baselineKind                                            uint32

	typeOf struct{ shared, wrapper, script, scope, debugInfo, bytecode, interpreterData, code, stream uint16 }
	marker struct{ entry, constructEntry, wasm uint64 }
	// wasmMarkers has a bit for each type of frame that has to do with WebAssembly.
	wasmMarkers uint64
}

// constants are by name, without the prefix, and without the C++ type that ends
// the name of a field.
type constants map[string]int64

func (l *layout) read(f *elffile.File) error {
	const major, minor = "_ZN2v88internal7Version6major_E", "_ZN2v88internal7Version6minor_E"
	c := constants{}
	for s := range f.Named(elf.SHT_DYNSYM, constantPrefix, major, minor) {
		name := strings.TrimPrefix(s.Name, constantPrefix)
		if parts := strings.Split(name, "__"); len(parts) == 3 || strings.HasPrefix(name, "type_") {
			name = strings.Join(parts[:len(parts)-1], "__")
		}
		value := f.Reader(f.At(s.Start)) // a zero is in no part of the file
		c[strings.Clone(name)] = value.Int(4)
	}
	var known bool
	l.word, l.set = uint64(l.arch.WordSize), flow.SetFor(l.arch, 0)
	switch l.release, known = releases[[2]int64{c[major], c[minor]}]; {
	case !known:
		return fmt.Errorf("V8 %d.%d is not supported; Node 18, 20, 22, 24 and 26 are", c[major], c[minor])
	case c["TaggedSize"] != int64(l.word) || l.arch.BigEndian:
		return errors.New("this V8 compresses its pointers, or is big-endian")
	case l.word == 4 && c[major] > 10:
		return errors.New("on a 32-bit machine only Node 18 is supported")
	}
	if c[major] == 10 && l.arch.Family == arch.FamilyARM64 {
		l.exitFP = 2183 // there it follows tables whose size depends on the architecture
	}
	if err := l.readOffsets(c); err != nil {
		return err
	}
	l.rules = newFrameRules(l.arch)
	return l.findBuiltins(f)
}

func (l *layout) readOffsets(c constants) (err error) {
	get := func(names ...string) uint64 {
		for _, name := range names {
			for _, table := range []constants{c, l.missing} {
				if value, ok := table[name]; ok {
					return uint64(value)
				}
			}
		}
		err = cmp.Or(err, fmt.Errorf("the symbol %s%s is missing", constantPrefix, names[0]))
		return 0
	}
	l.smiShift, l.mapType, l.closureShared = uint8(get("SmiShiftSize")+1), get("class_Map__instance_type"), get("class_JSFunction__shared")
	l.sharedName, l.sharedFlags = get("class_SharedFunctionInfo__name_or_scope_info"), get("class_SharedFunctionInfo__flags")
	l.sharedScript = get("class_SharedFunctionInfo__script", "class_SharedFunctionInfo__script_or_debug_info")
	l.scriptName, l.scriptSource, l.scriptLineEnds = get("class_Script__name"), get("class_Script__source"), get("class_Script__line_ends")
	l.stringLength, l.stringData = get("class_String__length"), get("class_SeqOneByteString__chars")
	l.scopeLocals, l.scopeFirstLocal = l.word*(1+get("scopeinfo_idx_ncontextlocals")), l.word*(1+get("scopeinfo_idx_first_vars"))
	l.bytecodeData, l.baselineKind = get("class_BytecodeArray__data"), uint32(get("CodeKindBaseline"))
	l.codeStart, l.codeSize, l.codeFlags = get("class_Code__instruction_start"), get("class_Code__instruction_size"), get("class_Code__flags")
	l.deoptLiterals, l.deoptInlining = get("DeoptimizationDataLiteralArrayIndex"), get("DeoptimizationDataInliningPositionsIndex")
	l.deoptID = get("DeoptimizationDataOptimizationIdIndex")
	l.deoptShared = get("DeoptimizationDataSharedFunctionInfoIndex", "DeoptimizationDataWrappedSharedFunctionInfoIndex")

	t := &l.typeOf
	t.shared, t.script, t.scope = uint16(get("type_SharedFunctionInfo")), uint16(get("type_Script")), uint16(get("type_ScopeInfo"))
	t.debugInfo, t.bytecode, t.interpreterData = uint16(get("type_DebugInfo")), uint16(get("type_BytecodeArray")), uint16(get("type_InterpreterData"))
	t.wrapper = uint16(get("type_SharedFunctionInfoWrapper", "type_SharedFunctionInfo"))
	// Until 11.1, a Code had its instructions behind its own header.
	t.code, t.stream = uint16(get("type_Code")), uint16(get("type_InstructionStream", "type_Code"))
	l.codeBegin = get("class_InstructionStream__instruction_start", "class_Code__instruction_start")
	l.marker.entry, l.marker.constructEntry, l.marker.wasm = 2*get("frametype_EntryFrame"), 2*get("frametype_ConstructEntryFrame"), 2*get("frametype_WasmFrame")
	for name, value := range c {
		if strings.HasPrefix(name, "frametype_") && strings.Contains(name, "Wasm") {
			l.wasmMarkers |= 1 << (value & 63)
		}
	}

	const largestHeader = 256
	if word := int64(l.word); int64(get("off_fp_function")) != -closureSlot*word || int64(get("off_fp_bytecode_offset")) != -bytecodeOffsetSlot*word ||
		max(l.closureShared, l.sharedScript, l.sharedFlags, l.scriptLineEnds, l.codeBegin, l.codeSize, l.codeFlags, l.stringData) > largestHeader {
		err = cmp.Or(err, errors.New("its frames or objects are not laid out as in that release"))
	}
	return err
}

// findBuiltins goes by their symbols. In a stripped binary, they are the longest
// stretch of code that exports nothing.
func (l *layout) findBuiltins(f *elffile.File) error {
	const blob, sizes, least, most = "v8_Default_embedded_blob_code_", "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE", 512 << 10, 64 << 20
	var start, size uint64
	for _, table := range []elf.SectionType{elf.SHT_DYNSYM, elf.SHT_SYMTAB} {
		for s := range f.Named(table, blob, sizes) {
			switch data := f.At(s.Start); {
			case s.Name == sizes:
				l.bytecodeSizes = bytes.Clone(data[:min(s.End-s.Start, uint64(len(data)), 1024)])
			case s.Name == blob+"size_":
				value := f.Reader(data)
				size = value.Uint(4)
			case f.IsCode(s.Start):
				start = s.Start
			}
		}
	}
	if start == 0 {
		start, size = f.Symbols(elf.SHT_DYNSYM).LongestGap()
	}
	if size < least || size > most || size > uint64(len(f.At(start))) {
		return errors.New("its builtins were not found")
	}
	l.builtins = isa.Bytes{Addr: start, Data: bytes.Clone(f.At(start)[:size])}
	return nil
}
