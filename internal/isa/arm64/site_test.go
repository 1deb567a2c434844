//go:build linux && amd64

package arm64_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/isa"
	"github.com/unspool/unspool/internal/isa/arm64"
	"github.com/unspool/unspool/internal/testprog"
)

func TestSitesAreReadBackwards(t *testing.T) {
	const base, pool = 0x40000, 27
	at := func(base arch.Reg, offset int64) isa.Operand {
		return isa.Operand{Known: true, InMemory: true, Base: base, Offset: offset}
	}
	constant := func(value int64) isa.Operand { return isa.Operand{Known: true, Base: isa.Zero, Offset: value} }
	d := testprog.NewDir(t)
	for source, want := range map[string]struct {
		flow   isa.Flow
		target isa.Operand
		loads  map[arch.Reg]isa.Operand
	}{
		"bl .+0x100":                     {isa.Call, constant(base + 4 + 0x100), nil},
		"ldr x16, [x27, #0x18]; blr x16": {isa.Call, at(pool, 0x18), nil},
		"add x16, x27, #5, lsl #12; ldr x16, [x16, #0x28]; br x16":            {isa.Indirect, at(pool, 0x5028), nil},
		"movz x17, #8; movk x17, #0x123, lsl #16; ldr x9, [x27, x17]; blr x9": {isa.Call, at(pool, 0x1230008), nil},
		"ldr x16, [x27, #0x18]; orr x16, x16, #1; blr x16":                    {isa.Call, isa.Operand{Known: true, InMemory: true, Base: pool, Offset: 0x18, Odd: true}, nil},
		"movz x16, #0xdef0; movk x16, #0x9abc, lsl #16; movk x16, #0x5678, lsl #32; movk x16, #0x1234, lsl #48; br x16": {
			isa.Indirect, constant(0x123456789abcdef0), nil,
		},
		"adrp x1, .+0x3000; ldr x1, [x1, #0x10]; blr x1": {isa.Call, at(isa.Zero, base+0x3010), nil},
		"mov x16, x3; blr x16":                           {isa.Call, isa.Operand{}, nil},
		"movk x16, #1, lsl #16; blr x16":                 {isa.Call, isa.Operand{}, nil},
		// An inline cache in x5, an argument descriptor in x4, and the code object's entry.
		"ldr x5, [x27, #0x40]; add x4, x27, #1, lsl #12; ldr x4, [x4, #8]; ldr x24, [x27, #0x48]; ldur x30, [x24, #7]; blr x30": {
			isa.Call, at(24, 7), map[arch.Reg]isa.Operand{5: at(pool, 0x40), 4: at(pool, 0x1008), 24: at(pool, 0x48), 30: at(24, 7)},
		},
	} {
		d.Write("site.s", []byte("nop; "+source+"\n"))
		d.Run("aarch64-linux-gnu-as site.s -o site.o; aarch64-linux-gnu-ld -e 0 -Ttext=0x40000 site.o -o site; aarch64-linux-gnu-objcopy -O binary site")
		code := isa.Bytes{Addr: base, Data: d.Read("site")}
		site, flow := arm64.SiteBefore(code, base+uint64(len(code.Data)))
		if flow != want.flow || site.Target != want.target || want.loads != nil && !cmp.Equal(site.Loads, want.loads) {
			t.Errorf("%s gives %v and %+v", source, flow, site)
		}
	}
}
