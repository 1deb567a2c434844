package names

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestDemangle(t *testing.T) {
	for symbol, want := range map[string]string{
		"main":                                   "main",
		"_ZN3foo3barEi":                          "foo::bar(int)",
		"_Znwm@plt":                              "operator new(unsigned long)@plt",
		"_ZN4core3fmt5write17h0123456789abcdefE": "core::fmt::write",
		"_RNvCs1234_5crate4work":                 "crate::work",
		"_Zbroken":                               "_Zbroken",
	} {
		if got := Demangle(symbol); got != want {
			t.Errorf("%s is %q, want %q", symbol, got, want)
		}
	}
}

func TestOriginal(t *testing.T) {
	for symbol, want := range map[string]string{
		"parse.cold": "parse", "parse.part.0.cold": "parse", "_Z1fv.isra.0": "_Z1fv", "f.llvm.8123": "f", "f.cold.1": "f",
		"nested.1": "nested.1", "main.main.func1": "main.main.func1", ".plt": ".plt", "pkg.init.0": "pkg.init.0",
	} {
		if got := Original(symbol); got != want {
			t.Errorf("%s is a part of %q, want %q", symbol, got, want)
		}
	}
}

func TestPrintableLeavesNothingForATerminalToActOn(t *testing.T) {
	if got := Printable("größe\u202e\n"); got != `größe\u202e\n` {
		t.Errorf("got %s", got)
	}
	rapid.Check(t, func(t *rapid.T) {
		got := Printable(rapid.String().Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")))
		if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			t.Fatalf("got %q", got)
		}
	})
}
