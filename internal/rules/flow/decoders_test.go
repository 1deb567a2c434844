//go:build linux && amd64

package flow_test

import (
	"math/rand/v2"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/rules/flow"
	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/unwind"
)

var (
	listed = regexp.MustCompile(`(?m)^ *([0-9a-f]+):\t([0-9a-f ]+?) *\t(\S.*)$`)
	target = regexp.MustCompile(`\b([0-9a-f]+) <`)
	isCall = regexp.MustCompile(`^((addr32 |notrack )?call|blx?(eq|ne|cs|cc|hi|ls|ge|lt|gt|le)?|blr|jalr?|bal)\s`)
)

func TestSizesCallsAndTargetsAreObjdumps(t *testing.T) {
	d := testprog.NewDir(t)
	for _, machine := range testprog.Targets {
		d.Run(machine.GCC() + " -O2 -w -static library.c -lm -o program")
		disk, _ := os.Open(d.File("program"))
		file, err := elffile.Open(disk)
		if err != nil {
			t.Fatal(err)
		}
		set, calls, failures := flow.SetFor(machine.Arch, 0), 0, 0
		for _, m := range listed.FindAllStringSubmatch(d.Run(machine.Triple+"-objdump -dw -j .text program"), -1) {
			addr, _ := strconv.ParseUint(m[1], 16, 64)
			size, text := len(strings.ReplaceAll(m[2], " ", ""))/2, m[3]
			if text[0] == '.' || strings.HasPrefix(text, "udf") || strings.HasPrefix(text, "fwait") || m[2][:2] == "9b" && machine.Arch == arch.AMD64 {
				continue // data, and two instructions that objdump shows as one
			}
			if machine.Arch == arch.ARM && (size == 2 || strings.Contains(m[2], " ")) {
				addr |= 1
			}
			in := set.Decode(file, addr)
			if in.Size == 8 && machine.Arch.Family == arch.FamilyMIPS64 {
				size = 8
			}
			to := in.To &^ machine.Arch.ThumbBit
			if found := target.FindStringSubmatch(text); to != 0 && found != nil {
				to, _ = strconv.ParseUint(found[1], 16, 64)
			}
			wantCall := isCall.MatchString(text) && !strings.HasPrefix(text, "bls") && !strings.HasPrefix(text, "ble\t") && !strings.HasPrefix(text, "blt\t")
			readsPC := strings.HasPrefix(text, "bal") && in.Flow == isa.Next
			if in.Flow == isa.Call {
				calls++
				_, wantCall = set.CallBefore(file, addr+uint64(size))
				wantCall = (wantCall || strings.HasPrefix(text, "addr32") || strings.HasPrefix(text, "notrack")) && isCall.MatchString(text)
			}
			if in.Flow == isa.Invalid || int(in.Size) != size || to != in.To&^machine.Arch.ThumbBit || wantCall != (in.Flow == isa.Call) && !readsPC {
				if failures++; failures < 8 {
					t.Errorf("%s: %s decodes as %+v", machine.Name, m[0], in)
				}
			}
		}
		if file.Close(); calls < 1000 {
			t.Errorf("%s: only %d calls were seen", machine.Name, calls)
		}
	}
}

func TestRandomBytesGiveWellFormedRules(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, machine := range testprog.Targets {
		a := machine.Arch
		for range 30 {
			code := isa.Bytes{Addr: 0x10000, Data: make([]byte, 2048)}
			_, _ = random.Read(code.Data)
			z := flow.New(flow.SetFor(a, 0), flow.Bare{Text: code})
			for offset := uint64(0); offset <= 2048; offset += 52 {
				pc := unwind.NewPC(a, code.Addr+offset|a.ThumbBit&(offset>>2), offset%3 == 0)
				rule := z.Rule(pc)
				z.SignalRule(pc)
				if rule.End == unwind.Unstopped && (rule.CFA.Kind != unwind.IsReg || rule.PC.Kind == unwind.Same || rule.PC.Kind == unwind.Undefined) {
					t.Fatalf("%s: the rule at %+v is %+v", a.Name, pc, rule)
				}
			}
		}
	}
}
