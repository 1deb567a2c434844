// Package names turns the names in a target into text for people.
package names

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ianlancetaylor/demangle"
)

// maxLengthBits bounds a demangled name at 64 KiB. Back references let a short
// name expand exponentially.
const maxLengthBits = 16

// Demangle returns the source spelling of a C++ or Rust symbol, and any other
// name as it is.
func Demangle(symbol string) string { return demangled(symbol) }

// Brief is Demangle without parameters, template arguments and return type.
func Brief(symbol string) string {
	return demangled(symbol, demangle.NoParams, demangle.NoTemplateParams, demangle.NoEnclosingParams)
}

func demangled(symbol string, options ...demangle.Option) string {
	if !strings.HasPrefix(symbol, "_Z") && !strings.HasPrefix(symbol, "_R") || len(symbol) > 1<<maxLengthBits {
		return symbol
	}
	mangled, suffix := symbol, "" // such as "@plt"
	if at := strings.IndexByte(symbol, '@'); at > 0 {
		mangled, suffix = symbol[:at], symbol[at:]
	}
	return demangle.Filter(mangled, append(options, demangle.LLVMStyle, demangle.MaxLength(maxLengthBits))...) + suffix
}

// cloneKinds are what GCC and LLVM append, after a dot, to the name of a part
// or a specialised copy of a function.
var cloneKinds = map[string]bool{
	"cold": true, "part": true, "isra": true, "constprop": true, "lto_priv": true, "localalias": true,
	"llvm": true, "__uniq": true, "__part": true, "specialized": true, "warm": true,
}

// Original returns the symbol of the function that symbol is a part or copy of:
// "parse" for "parse.part.0.cold".
func Original(symbol string) string {
	original := symbol
	for rest := symbol; ; {
		dot := strings.LastIndexByte(rest, '.')
		if dot <= 0 {
			return original
		}
		last := rest[dot+1:]
		if rest = rest[:dot]; cloneKinds[last] {
			original = rest
		} else if strings.Trim(last, "0123456789") != "" {
			return original
		}
	}
}

// Printable escapes whatever in s a terminal or a line-based format would act
// on: control characters, direction overrides and bytes that are not UTF-8.
func Printable(s string) string {
	if isPlainASCII(s) {
		return s
	}
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

func isPlainASCII(s string) bool {
	for i := range len(s) {
		if s[i]-' ' > '~'-' ' {
			return false
		}
	}
	return true
}

// StubSuffix follows a function's name in the symbol of its PLT stub.
const StubSuffix = "@plt"

// IsStub reports whether a symbol is that of a PLT stub.
func IsStub(symbol string) bool { return strings.HasSuffix(symbol, StubSuffix) }
