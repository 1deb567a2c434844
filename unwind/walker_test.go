package unwind_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/unwind"
)

func pushed(words int32) *unwind.Rule {
	return &unwind.Rule{
		CFA: unwind.Loc{Kind: unwind.IsReg, Base: arch.RSP, Offset: 8 + 8*words},
		PC:  unwind.Loc{Kind: unwind.AtCFA, Offset: -8},
	}
}

// oneCall is a snapshot at 0x1080, with words on its stack. 0x110 is in the root.
func oneCall(rule *unwind.Rule, words ...uint64) (*unwind.Snapshot, *fakeCode) {
	code := newFakeCode()
	code.rules[0x100], code.rules[0x1000] = &unwind.Rule{End: unwind.Root}, rule
	stack, _ := binary.Append(nil, binary.LittleEndian, words)
	s := &unwind.Snapshot{PC: 0x1080, Memory: unwind.Windows{{Addr: stackBase, Bytes: stack}}}
	s.Regs.Set(arch.RSP, stackBase)
	s.Regs.Set(arch.RBP, stackBase)
	return s, code
}

func TestReplacedCodeIsLookedUpAgain(t *testing.T) {
	s, code := oneCall(pushed(0), 0x110, 0x120)
	w := unwind.NewWalker(arch.AMD64)
	var history unwind.History
	fastWalk(w, s, code, &history)
	code.rules[0x1000], code.epoch = pushed(1), unwind.NewEpoch()
	if sites, _ := fastWalk(w, s, code, &history); !slices.Equal(sites, []unwind.Site{0x1080, 0x120}) {
		t.Errorf("got %x", sites)
	}
}

type wholeMemory struct{ unwind.Memory }

func (m wholeMemory) Window(addr uint64) (unwind.Window, unwind.Stop) {
	if window, stop := m.Memory.Window(addr); stop == unwind.Unstopped {
		return window, stop
	}
	return unwind.Window{}, unwind.NotMapped
}

func TestEachEndingHasItsReason(t *testing.T) {
	changed := func(change func(*unwind.Rule)) *unwind.Rule {
		rule := pushed(0)
		change(rule)
		return rule
	}
	for name, c := range map[string]struct {
		rule  *unwind.Rule
		word  uint64
		whole bool
		want  unwind.Stop
	}{
		"past the window":       {pushed(4), 0x110, false, unwind.NotCaptured},
		"past the memory":       {pushed(4), 0x110, true, unwind.NotMapped},
		"a zero return address": {pushed(0), 0, false, unwind.NoCode},
		"a frame below sp":      {pushed(-2), 0x110, false, unwind.NoProgress},
		"an unknown register":   {changed(func(r *unwind.Rule) { r.CFA.Base = arch.RBX }), 0x110, false, unwind.LostRegister},
		"a guess after a call":  {changed(func(r *unwind.Rule) { r.Guess = true }), 0x110, false, unwind.Root},
		"a guess after no call": {changed(func(r *unwind.Rule) { r.Guess = true }), 0x111, false, unwind.NoRule},
		"a cycle of signals": {changed(func(r *unwind.Rule) {
			r.Interrupts, r.CFA.Offset, r.PC.Offset = true, 0, 0
		}), 0x1080, false, unwind.NoProgress},
		"no end": {changed(func(r *unwind.Rule) { r.PC = unwind.Loc{Kind: unwind.AtReg, Base: arch.RBP} }), 0x1080, false, unwind.TooDeep},
	} {
		s, code := oneCall(c.rule, c.word)
		if c.whole {
			s.Memory = wholeMemory{s.Memory}
		}
		if _, stop := unwind.NewWalker(arch.AMD64).Stack(s, code, new(unwind.History)); stop != c.want {
			t.Errorf("%s: got %v, want %v", name, stop, c.want)
		}
	}
}

func evaluate(w *unwind.Walker, program []byte) (value uint64, known bool) {
	rule := pushed(0)
	rule.SetReg(arch.RBX, rule.Expr(unwind.IsExpr, program))
	s, code := oneCall(rule, 0x110, 0x1122334455667788)
	w.Frames(s, code, func(f *unwind.Frame) bool {
		value, known = f.Regs.Get(arch.RBX)
		return true
	})
	return value, known
}

func TestExpressions(t *testing.T) {
	w := unwind.NewWalker(arch.AMD64)
	for program, want := range map[string]int64{
		"":                                     stackBase + 8,      // the CFA
		"\x06":                                 0x1122334455667788, // deref
		"\x94\x02":                             0x7788,             // deref_size 2
		"\x77\x78":                             stackBase - 8,      // breg7 -8
		"\x92\x06\x10":                         stackBase + 16,     // bregx 6 16
		"\x80\x00\x3f\x1a\x3b\x2a\x33\x24":     0,                  // a PLT's (pc & 15 >= 11) << 3
		"\x80\x0b\x3f\x1a\x3b\x2a\x33\x24":     8,
		"\x09\xf9\x32\x1b":                     -3,     // -7 div 2
		"\x0a\x34\x12\x23\x01":                 0x1235, // const2u, plus_uconst
		"\x11\x70\x32\x26":                     -4,     // -16 shra 2
		"\x31\x32\x33\x17\x1c\x1e":             -3,     // 1 2 3 rot is 3 1 2; minus; mul
		"\x35\x37\x16\x1d":                     2,      // 5 7 swap mod
		"\x35\x37\x14\x1c\x15\x01\x27\x1f\x19": 7,      // 5 7 over minus; pick 1; xor; neg; abs
		"\x34\x31\x1c\x12\x28\xfa\xff\x20":     -1,     // count 4 down to 0 with bra; not
		"\x31\x2f\x01\x00\x32":                 1,      // skip the 2
		"\x11\x7f\x30\x2d":                     1,      // -1 lt 0, as signed
	} {
		if got, known := evaluate(w, []byte(program)); !known || int64(got) != want {
			t.Errorf("% x gives %d, want %d", program, int64(got), want)
		}
	}
	// An endless loop, division by zero, an empty stack, an unknown operation, a
	// cut operand, an unknown register and memory that was not captured.
	for _, program := range []string{"\x2f\xfd\xff", "\x30\x1b", "\x13\x13", "\xe0", "\x0c\x01", "\x70\x00", "\x30\x06"} {
		if got, known := evaluate(w, []byte(program)); known {
			t.Errorf("% x gives %d", program, got)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		program := rapid.SliceOfN(rapid.ByteRange(0, 0x96), 0, 150).Draw(t, "program")
		first, _ := evaluate(w, program)
		if second, _ := evaluate(w, program); first != second {
			t.Fatalf("the program gives %d and then %d", first, second)
		}
	})
}

func TestEqualStacksAreOneNode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var tree unwind.Tree
		type edge struct {
			parent unwind.Node
			site   unwind.Site
		}
		model := map[edge]unwind.Node{}
		for range 1500 {
			e := edge{unwind.Node(rapid.IntRange(0, len(model)).Draw(t, "parent")), unwind.Site(rapid.IntRange(0, 20).Draw(t, "site"))}
			if model[e] == 0 {
				model[e] = unwind.Node(len(model) + 1)
			}
			if node := tree.Child(e.parent, e.site); node != model[e] || tree.Parent(node) != e.parent || tree.Site(node) != e.site {
				t.Fatalf("%v is node %d, want %d", e, node, model[e])
			}
		}
	})
}
