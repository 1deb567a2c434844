//go:build linux && amd64

package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/unspool/unspool/internal/oracle"
)

const (
	detachDebugInfo = "objcopy --only-keep-debug chain chain.debug; strip chain; objcopy --add-gnu-debuglink=chain.debug chain;"
	buildID         = "id=$(readelf -n chain | awk '/Build ID/ { print $3 }');"
	// miniDebugInfo embeds the function symbols that .dynsym lacks, as Fedora does.
	miniDebugInfo = "objcopy --only-keep-debug chain mini; strip -g mini; xz mini; strip chain; objcopy --add-section .gnu_debugdata=mini.xz chain;"
)

// debugLayouts build SOURCE into "chain" with its DWARF stored in some way. The
// copy "whole" is for llvm-symbolizer, where that cannot read the layout.
var debugLayouts = map[string]string{
	"DWARF 2":              "GCC -gdwarf-2",
	"DWARF 3":              "GCC -gdwarf-3",
	"DWARF 4":              "GCC -gdwarf-4",
	"DWARF 5":              "GCC -gdwarf-5",
	"64-bit DWARF":         "CLANG -gdwarf-5 -gdwarf64",
	"clang DWARF 4":        "CLANG -gdwarf-4",
	"clang DWARF 5":        "CLANG -gdwarf-5",
	"line tables only":     "CLANG -gline-tables-only",
	"type units":           "GCC -g -fdebug-types-section",
	"LTO":                  "GCC -g -flto",
	"discarded functions":  "GCC -g -ffunction-sections -Wl,--gc-sections -fkeep-inline-functions",
	"dwo 4":                "GCC -gdwarf-4; cp chain whole; GCC -gdwarf-4 -gsplit-dwarf",
	"dwo 5":                "GCC -gdwarf-5; cp chain whole; GCC -gdwarf-5 -gsplit-dwarf",
	"dwo with type units":  "GCC -g; cp chain whole; GCC -g -gsplit-dwarf -fdebug-types-section",
	"clang dwo 4":          "CLANG -gdwarf-4 -gsplit-dwarf",
	"clang dwo 5":          "CLANG -gdwarf-5 -gsplit-dwarf",
	"dwp 4":                "GCC -gdwarf-4; cp chain whole; GCC -gdwarf-4 -gsplit-dwarf; dwp -e chain; rm *.dwo",
	"dwp 5":                "CLANG -gdwarf-5 -gsplit-dwarf; llvm-dwp-19 -e chain -o chain.dwp; rm *.dwo",
	"dwz":                  "GCC -g; cp chain whole; cp chain sibling; dwz -m shared.debug chain sibling",
	"dwz in standard form": "GCC -g; cp chain whole; cp chain sibling; dwz --dwarf-5 -m shared.debug chain sibling",
	"zlib":                 "GCC -g; objcopy --compress-debug-sections=zlib chain",
	"old zlib":             "GCC -g; cp chain whole; objcopy --compress-debug-sections=zlib-gnu chain",
	"zstd":                 "GCC -g; cp chain whole; objcopy --compress-debug-sections=zstd chain",
}

func expand(layout, gcc, clang, sources string) string {
	flags := " -O2 " + sources + " -o chain"
	return strings.NewReplacer("GCC", gcc+flags, "CLANG", clang+flags).Replace(layout)
}

func TestInlinesSurviveEveryLayoutOfDWARF(t *testing.T) {
	for name, layout := range debugLayouts {
		t.Run(name, func(t *testing.T) {
			newScene(t, expand(layout, "gcc", "clang-19", "twin.c chain.c")).record("./chain").expectChain(inlinedChain)
		})
	}
}

func (s scene) compareWithLLVM(binary, reference string, addresses int) {
	s.t.Helper()
	list, err := oracle.Addresses(binary, addresses)
	if err != nil {
		s.t.Fatal(err)
	}
	s.Write("addresses", list)
	a, err := oracle.SameNames(s.Run("unspool symbolize --json --no-demangle <addresses -e "+binary), s.Run(oracle.Symbolizer+" <addresses -e "+reference))
	if err != nil {
		s.t.Fatal(err)
	}
	if a.Addresses != addresses || a.Same < addresses*999/1000 || a.Inlined < addresses/20 {
		s.t.Errorf("%+v", a)
	}
}

func TestSameNamesAsLLVMInEveryLayoutOfDWARF(t *testing.T) {
	for name, layout := range debugLayouts {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, expand(layout, "g++", "clang++-19", "templates.cc")+"; [ -e whole ] || ln -s chain whole")
			s.compareWithLLVM(s.File("chain"), "$(realpath whole)", 3000)
		})
	}
}

func TestSameNamesAsLLVMFromTheCache(t *testing.T) {
	const python = "/usr/bin/python3.11d"
	s := newScene(t, "objcopy --compress-debug-sections=zstd "+python+" packed")
	for range 2 {
		s.compareWithLLVM(s.File("packed"), python, 20000)
		expectText(t, s.Run("stat -c %a cache cache/lines-*"), "700\n600\n")
	}
	// Damage in the cache is noticed, and costs only time.
	s.Run("for at in 300000 900000 2000000; do head -c 50000 /dev/zero | dd of=$(echo cache/lines-*) bs=1000 seek=$((at/1000)) conv=notrunc 2>&1; done")
	s.compareWithLLVM(s.File("packed"), python, 20000)
}

func TestDebugFilesAreFound(t *testing.T) {
	for name, place := range map[string]string{
		"debuglink":                  "gcc -O2 -g chain.c -o chain;" + detachDebugInfo,
		"debuglink in .debug":        "gcc -O2 -g chain.c -o chain;" + detachDebugInfo + "mkdir .debug; mv chain.debug .debug",
		"debuglink without build id": "gcc -O2 -g -Wl,--build-id=none chain.c -o chain;" + detachDebugInfo,
		"build id": "gcc -O2 -g chain.c -o chain;" + detachDebugInfo + buildID +
			"mkdir -p store/.build-id/${id:0:2}; mv chain.debug store/.build-id/${id:0:2}/${id:2}.debug",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, place)
			s.must("unspool record --debug-dir store -- ./chain")
			s.folded("").expectChain(inlinedChain)
		})
	}
}

func TestMiniDebugInfo(t *testing.T) {
	newScene(t, "gcc -O2 chain.c -o chain;"+miniDebugInfo).record("./chain").expectChain(physicalChain)
}

func TestFilesOfAnotherBuildAreNeverUsed(t *testing.T) {
	const other = "sed s/leaf/impostor/ chain.c >other.c;"
	for name, build := range map[string]string{
		"debuglink":                  "gcc -O2 -g chain.c -o chain;" + detachDebugInfo + other + "gcc -O2 -g other.c -o chain.debug",
		"debuglink without build id": "gcc -O2 -g -Wl,--build-id=none chain.c -o chain;" + detachDebugInfo + other + "gcc -O2 -g -Wl,--build-id=none other.c -o chain.debug",
		"dwo":                        "gcc -O2 -g -gsplit-dwarf -c chain.c; gcc chain.o -o chain;" + other + "gcc -O2 -g -gsplit-dwarf -c other.c; mv other.dwo chain.dwo",
		"dwz": "gcc -O2 -g chain.c -o chain; cp chain a; dwz -m shared.debug chain a;" + other +
			"gcc -O2 -g other.c -o a; cp a b; dwz -m shared.debug a b",
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, build)
			expectText(t, s.must("unspool record -- ./chain").stderr, "from another build")
			if stacks := s.folded(""); stacks.Count("...;*impostor*;...") > 0 || stacks.Count("*;*;*libc*;*libc*;...") < enough {
				t.Errorf("%v", stacks)
			}
		})
	}
}

func TestStrippedFunctionsAreToldApart(t *testing.T) {
	s := newScene(t, "gcc -O2 chain.c -o whole; strip whole -o chain")
	chain := "chain"
	for _, name := range []string{"_start", "", "", "main", "outer", "inner"} {
		if name == "" {
			chain += ";*libc*"
		} else {
			chain += ";chain+0x" + strings.TrimSpace(s.Run(`nm whole | awk '$3 == "`+name+`" { sub(/^0*/, "", $1); print $1 }'`))
		}
	}
	s.record("./chain").expectChain(chain)
}

func TestDebuginfod(t *testing.T) {
	s := newScene(t, "gcc -O2 -g chain.c -o served; strip served -o chain; gcc -O1 -g chain.c -o wrong")
	path := strings.TrimSpace(s.Run(buildID + "echo /buildid/$id/debuginfo"))
	var downloads atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/right" + path:
			downloads.Add(1)
			http.ServeFile(w, r, s.File("served"))
		case "/wrong" + path:
			http.ServeFile(w, r, s.File("wrong"))
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()

	r := s.must(fmt.Sprintf("DEBUGINFOD_URLS=%s/wrong unspool record -- ./chain", server.URL))
	expectText(t, r.stderr, "from another build")
	s.folded("").expect("...;chain+0x*", "...;chain+0x*")

	for range 2 {
		s.must(fmt.Sprintf("DEBUGINFOD_URLS='%s/empty %[1]s/right/' unspool record -- ./chain", server.URL))
		s.folded("").expectChain(inlinedChain)
	}
	if downloads.Load() != 1 {
		t.Errorf("the file was downloaded %d times", downloads.Load())
	}
}

func TestTemplateHeavyCodeHasItsInlines(t *testing.T) {
	s := newScene(t, "g++ -O2 -g templates.cc -o templates")
	stacks := s.record("./templates")
	stacks.expect("...;*lambda*::operator()(int, int) const_[i]", "START;main;shapes::Sorter<int>::run(int);void std::sort<*_[i];...")
	stacks.expect("...;*__unguarded_partition_pivot*_[i];...", "START;main;shapes::Sorter<*>::run(int);...")
}

func TestRustNames(t *testing.T) {
	for mangling, outer := range map[string]string{"": "chain::Worker<*>::outer", "-Csymbol-mangling-version=v0": "<chain::Worker<u32>>::outer"} {
		t.Run(mangling, func(t *testing.T) {
			newScene(t, "rustc -O -g chain.rs "+mangling).record("./chain").expect("...;chain::leaf_[i];...", "START;main;...;chain::main;"+outer+";chain::leaf_[i];...")
		})
	}
}

func TestGoNamesAreTheRuntimesOwn(t *testing.T) {
	for _, command := range goCommands() {
		t.Run(command, func(t *testing.T) {
			s := newScene(t, "env -u GOROOT -u GOFLAGS "+command+" build -ldflags=-s -o chain gochain/main.go")
			frames := strings.Split(strings.TrimSpace(s.Run("./chain describe")), "\n")
			for i, frame := range frames {
				f := strings.Fields(frame)
				want := fmt.Sprintf("%s %s at %s:%s\n", f[0], f[1], f[2], f[3])
				if f[1] == "main.middle" {
					caller := strings.Fields(frames[i+1])
					want += fmt.Sprintf("  inlined into %s at %s:%s\n", caller[1], caller[2], caller[3])
				}
				if got := s.Run("unspool symbolize -e chain " + f[0]); got != want {
					t.Errorf("got %swant %s", got, want)
				}
			}
			expectText(t, strings.Join(frames, "\n"), "main.middle", "runtime.goexit")
		})
	}
}

func TestSymbolizeReadsAddressesAsUsersSaveThem(t *testing.T) {
	s := newScene(t, "gcc -O2 -g chain.c -o chain; nm chain | awk '/ (inner|main)$/ { print $1 }' >plain")
	want := s.Run("unspool symbolize -e chain <plain")
	expectText(t, want, " main at ", "chain.c:")
	for _, input := range []string{
		`sed 's/^0*/0x/' plain`, `sed 's/^/ 0X/; s/$/\t\r\n/' plain | tr a-f A-F`, `printf '\xef\xbb\xbf'; cat plain`,
		`iconv -t UTF-16 plain`, `head -c -1 plain`,
	} {
		if got := s.Run("(" + input + ") | unspool symbolize -e chain"); got != want {
			t.Errorf("%s gives\n%sand not\n%s", input, got, want)
		}
	}
	if got := s.Run("unspool symbolize -e chain --json 0"); got != `{"address":"0x0","frames":[]}`+"\n" {
		t.Errorf("an address outside the code gives %s", got)
	}
	r := s.try("(cat plain; echo main) | unspool symbolize -e chain")
	if expectText(t, r.stderr, `line 3: "main" is not`); r.stdout != want || r.status == 0 {
		t.Errorf("a bad line gives %+v", r)
	}
}

func TestSymbolizeAnswersBeforeItsInputEnds(t *testing.T) {
	s := newScene(t, "gcc -O2 -g chain.c -o chain")
	cmd := s.Command("timeout 60 unspool symbolize --json -e chain")
	questions, _ := cmd.StdinPipe()
	pipe, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	answers := bufio.NewReader(pipe)
	for _, name := range []string{"main", "outer"} {
		fmt.Fprint(questions, s.Run("nm chain | awk '$3 == \""+name+"\" { print $1 }'"))
		answer, _ := answers.ReadString('\n')
		expectText(t, answer, `"function":"`+name+`"`)
	}
	_ = questions.Close()
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}
