package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/unspool/unspool/"

// layers are those of ARCHITECTURE.md. A package may import only later ones,
// and an entry that ends in a slash stands for the packages under it.
var layers = []string{
	"cmd/", "internal/e2e", "internal/bench", "internal/oracle", "internal/testprog",
	"internal/cli", "internal/export", "internal/report", "internal/symbolize",
	"internal/check", "process", "internal/stopped", "internal/record", "internal/sampler",
	"internal/source/qemu", "internal/source/perf", "internal/source/ptrace", "internal/source/", "internal/live", "internal/format/perfevent", "internal/source",
	"internal/vm/known", "internal/vm/", "internal/vm", "internal/capture", "internal/space",
	"profile", "image", "internal/debuginfo", "internal/debuginfod",
	"internal/rules/", "internal/format/gopcln", "internal/format/", "internal/isa/", "internal/isa", "internal/srcmap",
	"internal/cache", "internal/rootfs", "internal/outfile", "internal/mapped", "internal/names",
	"unwind", "arch", "internal/wire",
}

func layerOf(path string) int {
	path = strings.TrimPrefix(path, module)
	if exact := slices.Index(layers, path); exact >= 0 {
		return exact
	}
	return slices.IndexFunc(layers, func(layer string) bool { return strings.HasSuffix(layer, "/") && strings.HasPrefix(path, layer) })
}

func TestImportsPointDown(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(listing)) {
		fields := strings.Fields(line)
		importer := fields[0]
		if layerOf(importer) < 0 {
			t.Errorf("%s has no layer", importer)
		}
		for _, imported := range fields[1:] {
			if strings.HasPrefix(imported, module) && layerOf(imported) <= layerOf(importer) {
				t.Errorf("%s must not import %s", importer, imported)
			}
			if layerOf(importer) >= layerOf("unwind") && (imported == "os" || imported == "io" || imported == "syscall") {
				t.Errorf("%s must do no I/O, but imports %s", importer, imported)
			}
		}
	}
}
