//go:build linux && amd64

package e2e

import (
	"bytes"
	"debug/elf"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/unspool/unspool/profile"
)

func TestAFunctionIsOneWhateverItsPieces(t *testing.T) {
	for _, flags := range []string{"-g", "-g0"} {
		t.Run(flags, func(t *testing.T) {
			s := newScene(t, "gcc -O2 pieces.c twin.c -o pieces "+flags)
			s.record("./pieces").expect("...;recurse", "START;main"+strings.Repeat(";recurse", 20))
			r := s.report("")
			if recurse := r.named("recurse"); len(recurse) != 1 || recurse[0].Total > recurse[0].Self+2 {
				t.Errorf("recursion is counted as %+v", recurse)
			}
			if twins := r.named("twin"); len(twins) != 2 || twins[0].File == twins[1].File {
				t.Errorf("two static functions are reported as %+v", twins)
			}

			p := s.profile()
			pieces := map[string][]string{}
			for _, f := range p.Functions {
				for _, piece := range f.Pieces {
					pieces[f.Name()] = append(pieces[f.Name()], fmt.Sprint(p.Code[piece.Code].Symbol, " ", piece.Inlined))
				}
				slices.Sort(pieces[f.Name()])
			}
			if got := pieces["split"]; !slices.Equal(got, []string{"split false", "split.cold false"}) || len(r.named("split")) != 1 {
				t.Errorf("split has the pieces %q", got)
			}
			if got := pieces["shared"]; flags == "-g" && (!slices.Equal(got, []string{"main true", "shared false"}) || len(r.named("shared")) != 1) {
				t.Errorf("shared has the pieces %q", got)
			}
		})
	}
}

func TestAProfileNeedsNoBinaries(t *testing.T) {
	s := newScene(t, "gcc -O2 -g chain.c -o chain")
	s.must("unspool record -- ./chain")
	binary, err := elf.NewFile(bytes.NewReader(s.Read("chain")))
	if err != nil {
		t.Fatal(err)
	}
	s.Run("rm chain chain.c")
	s.folded("").expectChain(inlinedChain)

	p := s.profile()
	at := slices.IndexFunc(p.Code, func(c profile.Code) bool { return c.Symbol == "inner" })
	text := binary.Section(".text")
	instructions, _ := text.Data()
	if code := p.Code[at]; len(code.Bytes) == 0 || !bytes.Equal(code.Bytes, instructions[code.Start-text.Addr:code.End-text.Addr]) {
		t.Errorf("the profile has the code %+v", code)
	}
}

func TestViewsOfOneProfile(t *testing.T) {
	s := newScene(t, "gcc -O2 -g pieces.c twin.c -o pieces")
	stacks := s.record("./pieces")

	// The width of the Module column depends on where stray ticks land.
	expectText(t, s.Run("unspool report | tr -s ' '"), "Self Total Samples Module Function\n", "pieces split\n")
	expectText(t, s.Run("unspool report --tree"), "%  _start\n", "%        main\n", "%          call_other_twin\n", "%            twin\n")
	expectText(t, s.Run("unspool report --callers twin"), "%  twin\n", "%    call_other_twin\n", "%      main\n", "%    main\n")
	expectText(t, s.try("unspool report --callers s").stderr, "matches several functions", "\n  split\n")

	callers := s.report("--callers recurse").Tree
	if self := s.report("").named("recurse")[0].Total; len(callers) != 1 || callers[0].Total != self || callers[0].Children[0].Function != "recurse" {
		t.Errorf("recurse has %d samples, and the callers %+v", self, callers)
	}
	if top := s.report("--sort total --top 4").Functions; len(top) != 4 || top[3].Function != "main" && top[0].Function != "main" {
		t.Errorf("the costliest in total are %+v", top)
	}

	s.folded("--focus '^twin$'").expect("*;...", "...;twin")
	if rest := s.folded("--ignore twin"); rest.Count("...;twin") != 0 || rest.Count("...;split") == 0 {
		t.Errorf("--ignore leaves\n%v", rest)
	}
	if flat := s.folded("--no-inlines"); flat.Count("...;*_[i];...") != 0 || flat.Count("START;main") < stacks.Count("...;shared_[i]")*9/10 {
		t.Errorf("--no-inlines leaves\n%v", flat)
	}
	expectText(t, s.must("unspool report --process nobody").stderr, "passes the filters")
}

func TestPprofReadsTheExport(t *testing.T) {
	s := newScene(t, "gcc -O2 -g chain.c -o chain")
	s.must("unspool record -- ./chain; unspool export --format pprof -o out.pb.gz")
	s.Run("rm chain")
	top := s.Run("go tool pprof -top -sample_index=samples -show='^leaf$' out.pb.gz")
	expectText(t, top, fmt.Sprintf(" %d ", s.report("").named("leaf")[0].Total), " leaf\n", "File: chain")
	expectText(t, strings.Join(strings.Fields(s.Run("go tool pprof -traces out.pb.gz")), " "), "leaf (inline) inner middle (inline) outer main", "process: chain")
	expectText(t, s.Run("go tool pprof -top -lines out.pb.gz"), "chain.c:6")
}

func TestNamesStayText(t *testing.T) {
	s := newScene(t, `gcc -O2 -c chain.c; objcopy --redefine-sym $'inner=a;b\nc\e[2J\xff' chain.o; gcc chain.o -o $'x;\e\ny'`)
	for _, output := range []string{
		s.must(`unspool record -- ./x*y`).stderr, s.Run("unspool report"), s.Run("unspool report --tree"), s.Run("unspool report --json"),
		s.Run("unspool export --format folded"), s.Run("unspool symbolize -e x*y $(nm x*y | awk '/ a;b/ { print $1 }')"),
	} {
		if expectText(t, output, `b\nc\`); strings.ContainsAny(output, "\x1b") || strings.Contains(output, "\xff") {
			t.Errorf("got %q", output)
		}
	}
	s.folded("").expectChain(`x:\x1b\ny;_start;...;outer;a:b\nc\x1b[2J\xff`)
}
