package mono

import (
	"debug/elf"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/wire"
)

// Mono exports no description of its structures. These offsets are those of the
// supported versions on both architectures, and the tests compare them with the debug
// information of a build. Back pointers and repeated fields confirm them on a target.
const (
	word = 8

	tableDomain, tableCount, tableChunks = 0, 8, 16 // MonoJitInfoTable
	chunkCount, chunkEnd, chunkEntries   = 4, 8, 24 // MonoJitInfoTableChunk
	chunkCapacity                        = 64

	// MonoJitInfo. Its clauses are followed by the optional parts that its flags name.
	infoOwner, infoStart, infoUnwind, infoSize, infoFlags, infoClauses = 0, 16, 24, 28, 32, 56
	clauseSize, genericPartSize, epiloguePartLength                    = 64, 32, 4

	trampolineStart, trampolineName, trampolineOps, trampolineOpsLength = 0, 16, 48, 56 // MonoTrampInfo

	methodClass, methodName, methodFlags                 = 8, 24, 32      // MonoMethod
	classOuter, classImage, className, classNamespace    = 48, 56, 64, 72 // MonoClass
	imageData, imageDataLength, imageFilename, imageMVID = 16, 24, 32, 88 // MonoImage

	threadStackEnd, threadStackSize, threadLMF, threadFirstLMF = 0, 8, 16, 24 // MonoJitTlsData

	// MonoLMF. The low bits of its link mark those of trampolines and debuggers. Only arm64's has a pc.
	lmfPrevious, lmfKindMask, lmfPC = 0, 7, 16
)

// lmfSlots has the offsets of the registers in a MonoLMF.
var lmfSlots = map[*arch.Arch]map[arch.Reg]uint64{
	arch.AMD64: {arch.RBP: 8, arch.RSP: 16},
	arch.ARM64: {19: 24, 20: 32, 21: 40, 22: 48, 23: 56, 24: 64, 25: 72, 26: 80, 27: 88, 28: 96, 29: 104, 31: 112},
}

// The flags of a MonoJitInfo.
const (
	clauseCountMask = 1<<15 - 1
	hasGenericPart  = 1 << 16
	hasHolesPart    = 1 << 17
	hasEpiloguePart = 1 << 18
	hasOwnUnwind    = 1 << 20 // only code from LLVM has
	isTrampoline    = 1 << 28
)

// The flags of a MonoMethod.
const (
	wrapperShift, wrapperMask = 2, 31
	savesLMF                  = 1 << 8
	isDynamic                 = 1 << 9
)

var supported = []string{"6.8", "6.12"}

// domainTables has the offset of MonoDomain.jit_info_table, which follows two mutexes.
var domainTables = map[*arch.Arch]uint64{arch.AMD64: 328, arch.ARM64: 344}

const rootDomainGetter = "mono_get_root_domain"

// A layout has the link-time addresses of one binary's variables.
type layout struct {
	arch *arch.Arch
	// rootDomain points at a MonoDomain. gcCounts has those of minor and major
	// collections, and is zero if it was not found.
	rootDomain, gcCounts uint64
	bssStart, bssEnd     uint64
}

var versionText = regexp.MustCompile(`^(\d+\.\d+)\.\d+`)

func (l *layout) read(f *elffile.File) error {
	if domainTables[l.arch] == 0 {
		return fmt.Errorf("only x86-64 and arm64 are supported, and not %s", l.arch.Name)
	}
	version := "of an unknown version"
	for _, addr := range l.references(f, "mono_get_runtime_build_info") {
		if m := versionText.FindStringSubmatch(wire.StringAt(f.At(addr), 0)); m != nil {
			version = m[1]
		}
	}
	if !slices.Contains(supported, version) {
		return fmt.Errorf("the runtime is Mono %s, and only 6.8 and 6.12 are supported", version)
	}
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && p.Memsz > p.Filesz {
			l.bssStart, l.bssEnd = (p.Vaddr+p.Filesz+word-1)&^(word-1), (p.Vaddr+p.Memsz)&^(word-1)
		}
	}
	l.rootDomain, l.gcCounts = l.variable(f, rootDomainGetter), l.variable(f, "mono_gc_collection_count")
	if l.rootDomain == 0 {
		return errors.New("its root domain was not found")
	}
	return nil
}

// variable returns the first in .bss that a function uses, by its address or through the GOT.
func (l *layout) variable(f *elffile.File, function string) uint64 {
	for _, addr := range l.references(f, function) {
		if len(f.At(addr)) > 0 {
			for r := range f.Relocations(true) {
				if r.Addr == addr {
					addr = r.Target()
					break
				}
			}
		}
		if l.bssStart <= addr && addr < l.bssEnd {
			return addr
		}
	}
	return 0
}

// references returns the addresses that the first instructions of an exported function make or read.
func (l *layout) references(f *elffile.File, function string) (found []uint64) {
	const longest = 16
	set, values := flow.SetFor(l.arch, 0), map[arch.Reg]uint64{}
	addr, ok := f.Variable(function)
	for i := 0; ok && i < longest; i++ {
		in := set.Decode(f, addr)
		next := addr + uint64(in.Size)
		if l.arch == arch.AMD64 {
			raw, _ := x86asm.Decode(f.At(addr), 64)
			if m, isMemory := raw.Args[1].(x86asm.Mem); isMemory && m.Base == x86asm.RIP {
				found = append(found, next+uint64(int32(m.Disp)))
			}
		}
		for _, op := range in.Ops {
			base, known := values[op.A]
			if op.Kind != isa.Store {
				delete(values, op.Dst)
			}
			switch value := base + uint64(op.Imm); {
			case op.Kind == isa.AddImm && op.A == isa.Zero: // the page of an address
				values[op.Dst] = value
			case op.Kind == isa.AddImm && known:
				values[op.Dst], found = value, append(found, value)
			case op.Kind == isa.Load && known:
				found = append(found, value)
			}
		}
		if addr, ok = next, in.Flow == isa.Next || in.Flow == isa.Jump; in.Flow == isa.Jump && !in.Conditional {
			addr = in.To
		}
	}
	return found
}
