package mono

import (
	"cmp"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// wrappers are the names that Mono's stack traces give to each MonoWrapperType.
var wrappers = strings.Fields(`none delegate-invoke delegate-begin-invoke delegate-end-invoke runtime-invoke
	native-to-managed managed-to-native managed-to-managed remoting-invoke remoting-invoke-with-check
	xdomain-invoke xdomain-dispatch ldfld stfld synchronized dynamic-method castclass proxy_isinst stelemref
	unbox ldflda write-barrier other cominterop-invoke cominterop alloc`)

const (
	unknownName    = "(unknown function)"
	trampolineWord = "(trampoline)"
)

// describe returns the name of an entry, or "", and the flags of its method.
func (r *runtime) describe(e entry) (name string, flags uint64) {
	if e.flags&isTrampoline != 0 {
		t := r.record(e.owner, trampolineName+word)
		if t.word(trampolineStart) != e.start {
			return "", 0
		}
		own, _ := r.name(t.word(trampolineName), 0)
		return strings.TrimSpace(trampolineWord + " " + own), 0
	}
	method := r.record(e.owner, methodFlags+4)
	flags = method.uint32(methodFlags)
	class, image, ok := r.class(method.word(methodClass))
	own, _ := r.name(method.word(methodName), image)
	switch kind := flags >> wrapperShift & wrapperMask; {
	case !ok || own == "" || kind >= uint64(len(wrappers)):
		return "", flags
	case kind != 0:
		return "(wrapper " + wrappers[kind] + ") " + class + ":" + own, flags
	}
	return class + ":" + own, flags
}

// class returns a name such as "Namespace.Outer/Inner", and the class's MonoImage.
func (r *runtime) class(addr uint64) (name string, image uint64, ok bool) {
	const deepest = 16
	for range deepest {
		class := r.record(addr, classNamespace+word)
		image = cmp.Or(image, class.word(classImage))
		own, _ := r.name(class.word(className), image)
		if own == "" {
			break
		}
		if name, addr = own+name, class.word(classOuter); addr != 0 {
			name = "/" + name
			continue
		}
		namespace, ok := r.name(class.word(classNamespace), image)
		return strings.TrimPrefix(namespace+"."+name, "."), image, ok
	}
	return "", 0, false
}

// name reads one that may be in the file of a MonoImage.
func (r *runtime) name(addr, image uint64) (string, bool) {
	text, ok := r.text(addr)
	if !ok && image != 0 {
		text, ok = r.textOnDisk(addr, image)
	}
	if !ok || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return "", false
	}
	return text, true
}

var (
	// Names that a compiler makes up have brackets too, but at their start.
	typeArguments = regexp.MustCompile(`([^\s:/.<,])<[^<>]*>`)
	keywordClass  = regexp.MustCompile(`(^|\) )[a-z]+\d*[:/]`)
	keywords      = map[string]string{
		"object": "Object", "string": "String", "bool": "Boolean", "char": "Char", "sbyte": "SByte", "byte": "Byte",
		"int16": "Int16", "uint16": "UInt16", "int": "Int32", "uint": "UInt32", "long": "Int64", "ulong": "UInt64",
		"intptr": "IntPtr", "uintptr": "UIntPtr", "single": "Single", "double": "Double", "typedbyref": "TypedReference",
	}
)

// respell turns a name from an AOT image into the one that describe would give, so that
// the instances of a generic method add up.
func respell(name string) string {
	for before := ""; name != before; {
		before, name = name, typeArguments.ReplaceAllString(name, "$1")
	}
	if m := keywordClass.FindStringSubmatchIndex(name); m != nil {
		if class := keywords[name[m[3]:m[1]-1]]; class != "" {
			return name[:m[3]] + "System." + class + name[m[1]-1:]
		}
	}
	return name
}
