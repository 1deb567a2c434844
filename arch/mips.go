package arch

// MIPS64 is big-endian 64-bit MIPS, with the n64 calling convention.
var MIPS64 = mips64("mips64", true)

// MIPS64LE is the same, little-endian.
var MIPS64LE = mips64("mips64el", false)

func mips64(name string, bigEndian bool) *Arch {
	return &Arch{
		Name:        name,
		Family:      FamilyMIPS64,
		WordSize:    8,
		BigEndian:   bigEndian,
		SP:          29,
		FP:          30,
		PC:          64, // which no table uses
		Link:        31,
		HasLink:     true,
		CalleeSaved: SetOf(16, 17, 18, 19, 20, 21, 22, 23, 28, 30),
		CodeMask:    ^uint64(0),
		// Few functions have a frame pointer, so the guess at one is bounded.
		MaxGuessedFrame: 16 << 10,
		RegNames: []string{
			"zero", "at", "v0", "v1", "a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7", "t0", "t1", "t2", "t3",
			"s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "t8", "t9", "k0", "k1", "gp", "sp", "s8", "ra",
		},
	}
}
