package testprog

import "github.com/unspool/unspool/arch"

// A Target is an architecture that test programs are built for.
type Target struct {
	Arch   *arch.Arch
	Name   string
	Triple string
	// Flags go to both compilers.
	Flags  string
	GOARCH string
	// Debian is its name for the architecture, if it has packages for it.
	Debian string
}

// Targets has arm twice, for its two instruction sets.
var Targets = []Target{
	{arch.AMD64, "x86-64", "x86_64-linux-gnu", "", "amd64", "amd64"},
	{arch.ARM64, "arm64", "aarch64-linux-gnu", "", "arm64", "arm64"},
	{arch.ARM, "arm-thumb", "arm-linux-gnueabihf", "-mthumb", "", "armhf"},
	{arch.ARM, "arm-a32", "arm-linux-gnueabihf", "-marm", "arm", "armhf"},
	{arch.MIPS64LE, "mips64el", "mips64el-linux-gnuabi64", "", "mips64le", "mips64el"},
	{arch.MIPS64, "mips64", "mips64-linux-gnuabi64", "", "mips64", ""},
}

// GCC returns the command of the target's gcc.
func (t Target) GCC() string { return t.Triple + "-gcc " + t.Flags }

// Clang returns the command of clang for the target.
func (t Target) Clang() string { return "clang-19 --target=" + t.Triple + " " + t.Flags }

// Sysroot returns the directory of the target's libraries.
func (t Target) Sysroot() string {
	if t.Arch == arch.AMD64 {
		return "/"
	}
	return "/usr/" + t.Triple
}
