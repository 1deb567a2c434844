package arch

import "strconv"

func numbered(prefix string, count int, rest ...string) []string {
	var names []string
	for i := range count {
		names = append(names, prefix+strconv.Itoa(i))
	}
	return append(names, rest...)
}

// ARM64 is AArch64. Its CodeMask takes the signature off a return address under
// a kernel with 48-bit addresses. For another kernel, change a copy.
var ARM64 = &Arch{
	Name:        "arm64",
	Family:      FamilyARM64,
	WordSize:    8,
	SP:          31,
	FP:          29,
	PC:          32,
	Link:        30,
	HasLink:     true,
	CalleeSaved: SetOf(19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29),
	CodeMask:    1<<48 - 1,
	RegNames:    numbered("x", 31, "sp"),
}

// ARM is little-endian 32-bit arm, with its A32 and Thumb instruction sets. Its
// FP is that of A32 code. Thumb code uses ThumbFP.
var ARM = &Arch{
	Name:        "arm",
	Family:      FamilyARM,
	WordSize:    4,
	SP:          13,
	FP:          11,
	PC:          15,
	Link:        14,
	HasLink:     true,
	CalleeSaved: SetOf(4, 5, 6, 7, 8, 9, 10, 11),
	CodeMask:    1<<32 - 1,
	ThumbBit:    1,
	RegNames:    numbered("r", 13, "sp", "lr", "pc"),
}

// ThumbFP is the frame pointer of Thumb code.
const ThumbFP Reg = 7
