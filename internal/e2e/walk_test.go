//go:build linux && amd64

package e2e

import (
	"debug/elf"
	"fmt"
	"strings"
	"testing"

	"github.com/unspool/unspool/internal/oracle"
	"github.com/unspool/unspool/internal/testprog"
)

func TestEverySourceOfRulesGivesTheWholeStack(t *testing.T) {
	const noTables = "-fno-asynchronous-unwind-tables -fno-unwind-tables"
	for name, build := range map[string]string{
		"eh_frame":             "gcc -O2 chain.c -o chain",
		"clang":                "clang-19 -O2 chain.c -o chain",
		"no eh_frame_hdr":      "gcc -O2 -Wl,--no-eh-frame-hdr chain.c -o chain",
		"debug_frame":          "gcc -O2 -g " + noTables + " chain.c -o chain",
		"64-bit debug_frame":   "clang-19 -O2 -g -gdwarf64 " + noTables + " chain.c -o chain",
		"separate debug_frame": "gcc -O2 -g -gz " + noTables + " chain.c -o chain; " + detachDebugInfo,
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, build)
			s.must("unspool record -- ./chain")
			s.folded("--no-inlines").expectChain(physicalChain)
			if guessed := s.report("--focus inner").Guessed; guessed != 0 {
				t.Errorf("%d stacks needed a guess", guessed)
			}
		})
	}
}

// The leaf has no frame pointer, so following rbp would skip outer.
func TestInstructionsStandInForTables(t *testing.T) {
	for _, compiler := range []string{"gcc -O0", "gcc -O2", "clang-19 -O2 -fno-omit-frame-pointer -momit-leaf-frame-pointer"} {
		t.Run(compiler, func(t *testing.T) {
			newScene(t, compiler+" -fno-asynchronous-unwind-tables chain.c -o chain").record("./chain").expectChain(physicalChain)
		})
	}
}

func TestGeneratedCodeIsCrossedByFramePointer(t *testing.T) {
	s := newScene(t, "gcc -O2 modes.c -o modes")
	expectText(t, s.must("unspool record -- ./modes jit").stderr, "by frame pointer")
	s.folded("").expectChain("START;main;run_generated;[anon]+0x*045;busy")
}

func TestSignalFrames(t *testing.T) {
	for mode, chain := range map[string]string{
		"first":    "START;main;provoke;trap;*;on_trap;busy",
		"nested":   "START;main;provoke;trap;*;on_trap;*raise*;...;on_second;busy",
		"adjacent": "signals;*;*;in_thread;provoke;trap;*;on_trap;busy",
	} {
		t.Run(mode, func(t *testing.T) {
			s := newScene(t, "gcc -O2 -pthread signals.c -o signals")
			s.record("./signals " + mode).expectChain(chain)
			if r := s.report("--focus busy"); r.Complete != r.Samples {
				t.Errorf("%d of %d stacks are complete", r.Complete, r.Samples)
			}
		})
	}
}

func TestVDSOIsWalkedAndNamed(t *testing.T) {
	s := newScene(t, "gcc -O2 vdso.c -o vdso")
	stacks := s.record("./vdso")
	stacks.expect("...;*clock_gettime*;...", "START;main;poll_clock;...")
	for _, f := range s.report("").Functions {
		if f.Module == "[vdso]" && strings.Contains(f.Function, "clock_gettime") && f.Total >= enough {
			return
		}
	}
	t.Errorf("no function of the vdso was named:\n%v", stacks)
}

const buildPlugin = "gcc -O2 -fPIC -shared -fno-plt plugin.c -DNAME=work_a -DFRAME=800 -o liba.so;"

const buildPlugins = buildPlugin + "gcc -O2 -fPIC -shared -fno-plt plugin.c -DNAME=work_b -DFRAME=900 -o libb.so;"

func TestPLTStubsAreWalkedAndNamed(t *testing.T) {
	for _, flags := range []string{"-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld -B/usr/lib/llvm-19/bin", "-fuse-ld=mold", "-fcf-protection -Wl,-z,ibtplt"} {
		t.Run(flags, func(t *testing.T) {
			s := newScene(t, buildPlugin+"gcc -O2 plt.c -o plt -Wl,-z,lazy -L. -la -Wl,-rpath,'$ORIGIN' "+flags)
			s.must("unspool record -F 4000 -- ./plt 150000000")
			s.folded("").expectChain("START;main;call_often;trivial@plt")
			expectText(t, s.Run("unspool report --callers rivial"), "%  trivial\n")
			expectText(t, s.Run("unspool report --callers @plt"), "%  trivial@plt\n")

			// Every call now takes the lazy path, where the stub pushes.
			s.must("LD_BIND_NOT=1 unspool record -F 4000 -- ./plt 700000")
			stacks := s.folded("")
			stacks.expect("...;call_often;...", "START;main;call_often;...")
			if cut := stacks.Count("*;[incomplete*;...;*plt*"); cut > 0 {
				t.Errorf("%d samples in stubs are incomplete:\n%v", cut, stacks)
			}
		})
	}
}

func TestCFAThatIsReadFromMemory(t *testing.T) {
	s := newScene(t, "gcc -O2 realign.c -o realign")
	expectText(t, s.Run("readelf --debug-dump=frames realign"), "DW_CFA_def_cfa_expression (DW_OP_breg6")
	s.record("./realign").expectChain("START;main;realigned;busy")
}

func TestOpenSSLAssembly(t *testing.T) {
	s := newScene(t, "openssl version")
	s.must("unspool record -- openssl speed -seconds 1 rsa2048")
	// Its tables are wrong at a few instructions of its prologues.
	if r := s.report(""); r.Samples < 200 || r.Complete < r.Samples*99/100 {
		t.Errorf("%d of %d stacks are complete: %v", r.Complete, r.Samples, r.Incomplete)
	}
	s.folded("").expect("...;BN_mod_exp_mont_consttime;...", "openssl;openssl+0x*;*libc*;*libc*;openssl+0x*;...")
}

func TestVforkChild(t *testing.T) {
	newScene(t, "gcc -O2 vfork.c -o vfork").record("./vfork").expectChain("START;main;spawn;in_child")
}

func TestReturnAddressInARegister(t *testing.T) {
	needRoot(t) // the time is spent in the kernel
	s := newScene(t, "gcc -O2 vfork.c -o vfork; unspool record -F 4000 -- ./vfork")
	s.folded("").expectChain("START;main;spawn;*vfork")
}

func TestLoadBiasOfEveryLinker(t *testing.T) {
	for _, linker := range []string{"bfd", "gold", "lld", "lld -Wl,--no-rosegment", "mold", "mold -Wl,--no-rosegment", "bfd -Wl,-z,noseparate-code", "lld -Wl,-z,max-page-size=0x200000"} {
		for _, kind := range []string{"-pie", "-no-pie", "-static-pie", "-static"} {
			if linker == "gold" && kind == "-static-pie" {
				continue // gold cannot link one
			}
			t.Run(linker+" "+kind, func(t *testing.T) {
				s := newScene(t, fmt.Sprintf("gcc -O2 -g chain.c -o chain -B/usr/lib/llvm-19/bin -fuse-ld=%s %s", linker, kind))
				s.record("./chain").expectChain(inlinedChain)
			})
		}
	}
}

func TestAReusedAddressIsNotTheOldLibrary(t *testing.T) {
	s := newScene(t, buildPlugins+"gcc -O2 loader.c -o loader")
	addresses := strings.Fields(s.must("unspool record -- ./loader ./liba.so ./libb.so").stdout)
	if addresses[0] != addresses[1] {
		t.Fatalf("the libraries were loaded at %v", addresses)
	}
	stacks := s.folded("")
	stacks.expectChain("START;main;run;enter;work_a")
	stacks.expectChain("START;main;run;enter;work_b")

	p := s.profile()
	lives := map[string][2]int64{}
	for _, m := range p.Mappings {
		lives[p.Modules[m.Module].Name()] = [2]int64{int64(m.Since), int64(m.Until)}
	}
	a, b := lives["liba.so"], lives["libb.so"]
	if a[0] >= a[1] || a[1] > b[0] || b[0] >= b[1] {
		t.Fatalf("the libraries lived %v and %v", a, b)
	}
	s.folded(fmt.Sprintf("--to %dns", b[0])).expect("...;work_*", "...;work_a")
	s.folded(fmt.Sprintf("--from %dns", b[0])).expect("...;work_*", "...;work_b")
}

func TestAProgramThatIsDeletedOrReplacedKeepsItsNames(t *testing.T) {
	for _, id := range []string{"sha1", "none"} {
		for _, command := range []string{"./vanish", "./vanish other"} {
			t.Run(id+" "+command, func(t *testing.T) {
				build := "gcc -O2 -Wl,--build-id=" + id + " vanish.c "
				s := newScene(t, build+"-DNAME=original -DFRAME=200 -o vanish;"+build+"-DNAME=impostor -DFRAME=900 -o other")
				stacks := s.record(command)
				stacks.expectChain("START;main;original")
				if stacks.Count("...;impostor;...") > 0 {
					t.Errorf("the other build was used:\n%v", stacks)
				}
			})
		}
	}
}

func TestALibraryWithNoFileIsReadFromMemory(t *testing.T) {
	s := newScene(t, buildPlugin+"gcc -O2 loader.c -o loader")
	s.record("./loader -m liba.so").expectChain("START;main;run;enter;work_a")
}

func TestDamagedTablesCostOnlyTheFramesThatNeedThem(t *testing.T) {
	s := newScene(t, buildPlugins+"gcc -O2 loader.c -o loader")
	library, err := elf.Open(s.File("liba.so"))
	if err != nil {
		t.Fatal(err)
	}
	defer library.Close()
	data, frames := s.Read("liba.so"), library.Section(".eh_frame")
	for i := range frames.Size {
		data[frames.Offset+i] = byte(0xa5 + i)
	}
	s.Write("liba.so", data)

	stacks := s.record("./loader ./liba.so ./libb.so")
	stacks.expectChain("loader;[incomplete: damaged unwind table];work_a")
	stacks.expectChain("START;main;run;enter;work_b")
}

func TestA32BitProgramIsNamedButNotWalked(t *testing.T) {
	s := newScene(t, `echo '__attribute__((noinline)) void busy(void) { for (volatile int i = 0; i < 200000000; i++); }
		void _start(void) { busy(); __asm__("int $0x80" :: "a"(1), "b"(0)); }' | gcc -m32 -O1 -static -nostdlib -fno-pic -xc - -o old`)
	if s.try("./old").status != 0 {
		lacks(t, "this kernel runs no 32-bit programs")
	}
	s.record("./old").expectChain("old;[incomplete: unsupported architecture];busy")
}

func goCommands() []string {
	if testprog.Full() {
		return []string{"go", "/usr/lib/go-1.19/bin/go"}
	}
	return []string{"go"}
}

func TestGoPrograms(t *testing.T) {
	for _, command := range goCommands() {
		for _, flags := range []string{"", "-ldflags=-s", "-buildmode=pie -ldflags=-s", "-buildmode=pie -ldflags='-s -linkmode=external'"} {
			t.Run(command+" "+flags, func(t *testing.T) {
				s := newScene(t, "env -u GOROOT -u GOFLAGS "+command+" build "+flags+" -o chain gochain/main.go")
				s.record("./chain").expectChain("chain;runtime.goexit;runtime.main;main.main;main.outer;main.middle_[i];main.inner;main.leaf_[i]")
			})
		}
	}
}

func TestSameReturnAddressesAsPerf(t *testing.T) {
	s := newScene(t, oracle.PerfRecord+" clang++-19 -O2 -c templates.cc")
	events, err := oracle.PerfEvents(s.File("perf.data"))
	if err != nil {
		t.Fatal(err)
	}
	a, err := oracle.SameStacks(events, s.Run(oracle.PerfScript))
	if err != nil {
		t.Fatal(err)
	}
	if a.Both < 100 || a.Same != a.Both || a.OursComplete < a.PerfComplete {
		t.Errorf("%+v", a)
	}
}
