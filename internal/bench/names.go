//go:build linux

package main

import (
	"fmt"

	"github.com/unspool/unspool/internal/oracle"
)

func (b *bench) names() {
	b.nameAddresses("python3.11d (24 MB)", "/usr/bin/python3.11d", false)
	b.nameAddresses("libjvm.so (156 MB of compressed DWARF)", "/usr/lib/jvm/java-17-openjdk-amd64/lib/server/libjvm.so", true)
}

func (b *bench) nameAddresses(name, binary string, large bool) {
	addresses, err := oracle.Addresses(binary, 100_000)
	b.check(err)
	b.Write("addresses", addresses)
	input := " -e " + binary + " <addresses"

	addr2line, llvm := b.timed("", "addr2line -fiC"+input), b.timed("", "llvm-symbolizer-19"+input)
	fastest, leanest := min(addr2line.wall, llvm.wall), min(addr2line.memory, llvm.memory)
	cold := b.timed("rm -rf cache", "./unspool symbolize"+input)
	row("Name 100,000 addresses of "+name+", cold", fmt.Sprintf("%v (%.1fx)", cold, fastest/cold.wall),
		fmt.Sprintf("addr2line: %v; llvm-symbolizer: %v", addr2line, llvm), "2x, half the memory", fastest >= 2*cold.wall && leanest >= 2*cold.memory)
	if large {
		warm := b.timed("", "./unspool symbolize"+input)
		row("the same, cached", fmt.Sprintf("%v (%.0fx)", warm, fastest/warm.wall), "", "10x, half the memory", fastest >= 10*warm.wall && leanest >= 2*warm.memory)
	}
	same, err := oracle.SameNames(b.Run("./unspool symbolize --json --no-demangle"+input), b.Run(oracle.Symbolizer+input))
	b.check(err)
	row("the same functions, files and lines", fmt.Sprintf("%d of %d", same.Same, same.Addresses), "llvm-symbolizer", "99.9%", same.Same*1000 >= same.Addresses*999)
}
