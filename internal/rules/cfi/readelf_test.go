//go:build linux && amd64

package cfi_test

import (
	"debug/elf"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/rules/cfi"
	"github.com/unspool/unspool/internal/testprog"
	"github.com/unspool/unspool/unwind"
)

func section(t *testing.T, path, name string) cfi.Section {
	f, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	data, err := f.Section(name).Data()
	if err != nil {
		t.Fatal(err)
	}
	return cfi.Section{Data: data, Addr: f.Section(name).Addr}
}

// spell writes a Loc as readelf does.
func spell(loc unwind.Loc, isCFA bool) string {
	switch {
	case loc.Kind == unwind.Same || loc.Kind == unwind.Undefined:
		return "u"
	case loc.Kind == unwind.AtCFA:
		return fmt.Sprintf("c%+d", loc.Offset)
	case loc.Kind == unwind.IsCFA:
		return fmt.Sprintf("v%+d", loc.Offset)
	case loc.Kind == unwind.IsReg && isCFA:
		return fmt.Sprintf("%s%+d", arch.AMD64.RegName(loc.Base), loc.Offset)
	case loc.Kind == unwind.IsReg:
		return fmt.Sprintf("r%d", loc.Base)
	}
	return "exp"
}

func TestEveryRowIsTheSameAsReadelfs(t *testing.T) {
	d := testprog.NewDir(t)
	for _, library := range []string{"libc.so.6", "libmvec.so.1", "libcrypto.so.3"} {
		path := "/lib/x86_64-linux-gnu/" + library
		frames := section(t, path, ".eh_frame")
		withHeader, without := cfi.EHFrame(arch.AMD64, frames, section(t, path, ".eh_frame_hdr")), cfi.EHFrame(arch.AMD64, frames, cfi.Section{})
		text := regexp.MustCompile(` \(\w+\)`).ReplaceAllString(d.Run("readelf -wN --debug-dump=frames-interp "+path), "")

		var columns []string
		var end uint64
		rows := map[uint64]map[string]string{} // a later row at the same address wins
		for line := range strings.Lines(text) {
			fields := strings.Fields(line)
			switch {
			case len(fields) < 3 || fields[1] == "ZERO":
			case strings.Contains(line, " CIE") || strings.Contains(line, " FDE"):
				end, _ = strconv.ParseUint(strings.TrimSpace(line[strings.LastIndexByte(line, '.')+1:]), 16, 64)
			case fields[0] == "LOC":
				columns = fields
			default:
				if addr, err := strconv.ParseUint(fields[0], 16, 64); err == nil && addr < end {
					rows[addr] = map[string]string{}
					for i := 1; i < len(fields); i++ {
						rows[addr][columns[i]] = fields[i]
					}
				}
			}
		}
		if len(rows) < 1000 {
			t.Fatalf("readelf gave %d rows for %s", len(rows), library)
		}
		for addr, row := range rows {
			rule, _ := withHeader.Rule(addr)
			if other, _ := without.Rule(addr); rule != other {
				t.Fatalf("%s at %#x: the header changes the rule", library, addr)
			}
			if problem := differs(&rule, row); problem != "" {
				t.Fatalf("%s at %#x: %s; readelf has %v", library, addr, problem, row)
			}
		}
	}
}

func differs(rule *unwind.Rule, row map[string]string) string {
	if rule.End != unwind.Unstopped {
		if rule.End == unwind.Root && row["ra"] == "u" {
			return ""
		}
		return rule.End.String()
	}
	for column, want := range row {
		var got string
		switch reg := slices.Index(arch.AMD64.RegNames, column); {
		case column == "CFA":
			if got = spell(rule.CFA, true); want == "exp" && rule.CFA.Kind == unwind.IsReg {
				continue // simplified
			}
		case column == "ra":
			got = spell(rule.PC, false)
		case reg >= 0:
			got = spell(rule.Reg(arch.Reg(reg)), false)
			offset, _ := strconv.Atoi(want[1:])
			if got == "u" && (want == "s" || want[0] == 'c' && rule.CFA.Base == arch.RSP && int(rule.CFA.Offset) < -offset) {
				continue // popped
			}
		default:
			continue
		}
		if got != strings.TrimPrefix(want, "v") && got != want {
			return column + " is " + got
		}
	}
	return ""
}

func TestAPoppedRegisterIsToldFromOneInTheRedZone(t *testing.T) {
	d := testprog.NewDir(t)
	d.Write("f.s", []byte(`f: .cfi_startproc
		push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset rbx, -16
		pop %rbx; .cfi_adjust_cfa_offset -8
		ret; .cfi_endproc
	g:  .cfi_startproc
		mov %rbx, -8(%rsp); .cfi_offset rbx, -16
		ret; .cfi_endproc
	`))
	d.Run("gcc -nostdlib -shared f.s -o f.so")
	table, text := cfi.EHFrame(arch.AMD64, section(t, d.File("f.so"), ".eh_frame"), cfi.Section{}), section(t, d.File("f.so"), ".text").Addr
	for offset, want := range map[uint64]unwind.LocKind{0: unwind.Same, 1: unwind.AtCFA, 2: unwind.Same, 8: unwind.AtCFA} {
		if rule, _ := table.Rule(text + offset); rule.End != unwind.Unstopped || rule.Reg(arch.RBX).Kind != want {
			t.Errorf("at +%d, rbx is %+v", offset, rule.Reg(arch.RBX))
		}
	}
}
