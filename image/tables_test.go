//go:build linux && amd64

package image

import (
	"debug/elf"
	"slices"
	"strings"
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/unwind"
)

// openWithSymbols opens a program, and has debug/elf read its symbols, if it has any.
func openWithSymbols(t *testing.T, path string) (*Image, []elf.Symbol) {
	t.Helper()
	im, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { im.Close() })
	f, _ := elf.Open(path)
	defer f.Close()
	symbols, _ := f.Symbols()
	return im, symbols
}

// eachCall visits the calls in the functions of a program that have CFI.
func eachCall(t *testing.T, target testprog.Target, flags string, visit func(im *Image, call *isa.Insn, pc unwind.PC, cfi unwind.Rule)) {
	d := testprog.NewDir(t)
	d.Run(target.GCC() + " -O2 -g -w shapes.c -o program " + flags)
	im, symbols := openWithSymbols(t, d.File("program"))
	for _, s := range symbols {
		for addr := s.Value; elf.ST_TYPE(s.Info) == elf.STT_FUNC && s.Name != "_start" && addr < s.Value+s.Size; {
			in := im.set.Decode(im.file, addr)
			addr += max(uint64(in.Size), im.set.Alignment)
			if pc := unwind.NewPC(im.arch, addr, true); in.Flow == isa.Call && im.TableRule(pc).Method == unwind.ByCFI {
				visit(im, &in, pc, *im.TableRule(pc))
			}
		}
	}
}

func TestExidxAndPdrAgreeWithCFIAtCalls(t *testing.T) {
	for _, target := range testprog.Targets[2:] {
		compared := 0
		eachCall(t, target, map[bool]string{true: "-funwind-tables"}[target.Arch == arch.ARM], func(im *Image, _ *isa.Insn, pc unwind.PC, want unwind.Rule) {
			got := im.exidx().Rule(pc.Lookup())
			if p, _, ok := im.procedures.get().Find(pc.Lookup()); ok {
				got = p.Rule(im.arch)
			}
			if got.End == unwind.Unstopped && got.CFA.Base != want.CFA.Base {
				return // each is right, but one goes through the frame pointer
			}
			compared++
			for reg := range im.arch.CalleeSaved.All() {
				if !sameFrame(&got, &want) || got.Reg(reg) != want.Reg(reg) {
					t.Fatalf("%s at %#x: %v, %+v, %+v and %+v, but CFI has %+v, %+v and %+v", target.Name, pc.Addr, got.End, got.CFA, got.PC, got.Reg(reg), want.CFA, want.PC, want.Reg(reg))
				}
			}
		})
		if compared < 30 {
			t.Errorf("%s: only %d calls were compared", target.Name, compared)
		}
	}
}

func TestCallsThroughThePLTAndTheGOTAreNamed(t *testing.T) {
	for _, target := range testprog.Targets {
		for _, flags := range []string{"", "-fno-plt"} {
			if flags != "" && target.Arch != arch.AMD64 && target.Arch != arch.ARM64 {
				continue // there, the flag changes nothing
			}
			called := map[string]bool{}
			eachCall(t, target, flags, func(im *Image, call *isa.Insn, _ unwind.PC, _ unwind.Rule) {
				called[strings.Clone(analyzed{im}.Callee(call).Name)] = true
				if stub, ok := im.stubSymbol(call.To &^ 1); ok && stub.Name != (analyzed{im}).Callee(call).Name+"@plt" {
					t.Errorf("%s: a stub is called %s", target.Name, stub.Name)
				}
			})
			for _, name := range []string{"qsort", "strtod", "exit"} {
				if !called[name] {
					t.Errorf("%s %s: no call of %s among %v", target.Name, flags, name, called)
				}
			}
		}
	}
}

// It has no prologue to find and no return to reach, and fp is still its caller's.
func TestStrippedExitKeepsItsCaller(t *testing.T) {
	for _, target := range testprog.Targets[:2] {
		d := testprog.NewDir(t)
		d.Run(target.GCC() + " -O2 -w -static shapes.c -o program")
		d.Run("$(" + target.GCC() + " -print-prog-name=objcopy) --strip-all -R .eh_frame -R .eh_frame_hdr program bare")
		described, symbols := openWithSymbols(t, d.File("program"))
		bare, _ := openWithSymbols(t, d.File("bare"))
		entry := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "_exit" })]
		pc := unwind.NewPC(target.Arch, entry.Value, false)
		if got, want := bare.Rule(pc), described.TableRule(pc); got.Method != unwind.ByInstructions || !sameFrame(got, want) {
			t.Errorf("%s: got %+v, but CFI has %+v", target.Name, got, want)
		}
	}
}
