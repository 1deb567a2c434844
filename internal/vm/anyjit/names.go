package anyjit

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/unspool/unspool/internal/vm"
)

// V8 names code "KIND:" and a mark of its tier, then the function, which may have
// no name, and then "FILE:LINE:COLUMN". Both of those can hold spaces.
var (
	v8Name  = regexp.MustCompile(`(?s)^(?:JS|LazyCompile|Function|InterpretedFunction|Script|Eval):(?:([~^])|o?([+*])'?)?(.*)$`)
	v8Place = regexp.MustCompile(`(?s)^(.*) ([^ ]*?):(\d+)(?::(\d+))?$`)
	v8Path  = regexp.MustCompile(`(?s)^(.*?) ((?:/|[a-z]+:/|node:).*?):(\d+)(?::(\d+))?$`)
	v8Wasm  = regexp.MustCompile(`^(.*)-\d+-(liftoff|turbofan)$`)
	v8Tiers = map[string]string{"~": "interpreted", "^": "baseline", "+": "maglev", "*": "turbofan"}
)

// parseName takes the tier out of a name, so that a function's versions add up.
func parseName(name string) (f vm.Function, tier string) {
	parts := v8Name.FindStringSubmatch(name)
	if parts == nil || strings.HasPrefix(parts[3], ":") { // as in C++'s Function::call
		return vm.Function{Name: name}, ""
	}
	f.Name, tier = parts[3], v8Tiers[parts[1]+parts[2]]
	place := v8Path.FindStringSubmatch(f.Name)
	if place == nil {
		place = v8Place.FindStringSubmatch(f.Name)
	}
	if place != nil {
		f.Name, f.File = place[1], place[2]
		f.Line, _ = strconv.Atoi(place[3])
		f.Column, _ = strconv.Atoi(place[4])
	} else if wasm := v8Wasm.FindStringSubmatch(f.Name); wasm != nil {
		f.Name, tier = wasm[1], wasm[2]
	}
	if f.Name == "" {
		f.Name = vm.Anonymous(f.File, f.Line)
	}
	return f, tier
}
