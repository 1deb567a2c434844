package kallsyms

import (
	"strings"
	"testing"
)

func TestOnlyTheKernelProperIsPermanent(t *testing.T) {
	table, err := Parse(strings.NewReader(`ffffffff81000000 T first
ffffffff81000000 T _stext
ffffffff81000040 t second
ffffffff81000080 T _etext
ffffffff82000000 D data
ffffffffc0001000 t later	[module]
ffffffffc0000000 t earlier	[module]
`))
	if err != nil {
		t.Fatal(err)
	}
	stored := table.Permanent()
	permanent, err := Load(stored)
	if err != nil {
		t.Fatal(err)
	}
	for addr, want := range map[uint64][2]string{
		0xffffffff80000000: {}, 0xffffffff81000001: {"first", "first"}, 0xffffffff8100007f: {"second", "second"}, 0xffffffff81000080: {},
		0xffffffff82000008: {}, 0xffffffffc0000fff: {"earlier"}, 0xffffffffc0001000: {"later"}, 0xffffffffc1000000: {},
	} {
		current, _ := table.Find(addr)
		cached, _ := permanent.Find(addr)
		if got := [2]string{current.Name, cached.Name}; got != want {
			t.Errorf("%#x is %q, want %q", addr, got, want)
		}
	}
	if _, err := Load(stored[:len(stored)-1]); err == nil {
		t.Error("a cut table was loaded")
	}
}

func TestHiddenAddressesNameNothing(t *testing.T) {
	table, _ := Parse(strings.NewReader("0000000000000000 T first\n0000000000000000 T _etext\n"))
	if f, ok := table.Find(1); ok || table.Permanent() != nil {
		t.Errorf("got %+v", f)
	}
}
