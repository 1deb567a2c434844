package unwind_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/unwind"
)

// fakeCode has a rule for each function of 256 bytes. A Site is its pc.
type fakeCode struct {
	epoch unwind.Epoch
	rules map[uint64]*unwind.Rule
}

func newFakeCode() *fakeCode {
	return &fakeCode{unwind.NewEpoch(), map[uint64]*unwind.Rule{}}
}

func (c *fakeCode) Epoch() unwind.Epoch           { return c.epoch }
func (c *fakeCode) FollowsCall(pc unwind.PC) bool { return pc.Addr%2 == 0 }
func (c *fakeCode) Lookup(pc unwind.PC) (unwind.Site, *unwind.Rule) {
	return unwind.Site(pc.Addr), c.rules[pc.Lookup()&^0xff]
}

var architectures = []*arch.Arch{
	arch.AMD64,
	{Name: "32-bit, with a link register", WordSize: 4, SP: 13, FP: 11, PC: 15, Link: 14, HasLink: true, CalleeSaved: arch.SetOf(4, 5, 6, 11), CodeMask: 0xfffffffe},
	{Name: "64-bit, big-endian", WordSize: 8, BigEndian: true, SP: 29, FP: 30, PC: 64, Link: 31, HasLink: true, CalleeSaved: arch.SetOf(16, 17, 30), CodeMask: 1<<48 - 1},
}

// A machine runs calls and returns on a real stack of bytes, and keeps a shadow
// stack of what a walk must find.
type machine struct {
	arch   *arch.Arch
	code   *fakeCode
	shapes []shape
	memory []byte
	regs   unwind.Registers
	shadow []activation
}

// A shape is a function: its frame's size in words, and what it saves there.
type shape struct {
	entry  uint64
	words  int
	saves  []arch.Reg
	usesFP bool
	isLeaf bool // it has no frame, and leaves its return address in the link register
}

type activation struct {
	shape *shape
	pc    uint64
	// regs and savedAt are as they were when the function made its call.
	regs    unwind.Registers
	savedAt map[arch.Reg]uint64
}

const stackBase, stackSize = 0x7000_0000, 1 << 14

func newMachine(t *rapid.T) *machine {
	a := rapid.SampledFrom(architectures).Draw(t, "arch")
	m := &machine{arch: a, code: newFakeCode(), memory: make([]byte, stackSize)}
	saved := slices.Collect(a.CalleeSaved.All())
	for i := range 4 {
		s := shape{entry: 0x1000 + 0x100*uint64(i), usesFP: rapid.Bool().Draw(t, "fp")}
		s.saves = rapid.SliceOfNDistinct(rapid.SampledFrom(saved), 0, 2, rapid.ID).Draw(t, "saves")
		if s.usesFP && !slices.Contains(s.saves, a.FP) {
			s.saves = append(s.saves, a.FP)
		}
		// Equal sizes make different stacks meet at the same sp.
		s.words = rapid.IntRange(4, 5).Draw(t, "words")
		m.shapes = append(m.shapes, s)
	}
	if a.HasLink {
		m.shapes = append(m.shapes, shape{entry: 0x2000, isLeaf: true})
	}
	for i := range m.shapes {
		m.code.rules[m.shapes[i].entry] = m.rule(&m.shapes[i])
	}
	m.code.rules[0x100] = &unwind.Rule{End: unwind.Root}
	for _, reg := range saved {
		m.regs.Set(reg, 0)
	}
	m.regs.Set(a.SP, stackBase+stackSize-16)
	m.shadow = []activation{{shape: &shape{entry: 0x100}, pc: 0x110}}
	return m
}

func (m *machine) rule(s *shape) *unwind.Rule {
	word := int32(m.arch.WordSize)
	rule := &unwind.Rule{
		CFA: unwind.Loc{Kind: unwind.IsReg, Base: m.arch.SP, Offset: int32(s.words) * word},
		PC:  unwind.Loc{Kind: unwind.AtCFA, Offset: -word},
	}
	if s.isLeaf {
		rule.PC = unwind.Loc{Kind: unwind.IsReg, Base: m.arch.Link}
	}
	if s.usesFP {
		rule.CFA = unwind.Loc{Kind: unwind.IsReg, Base: m.arch.FP, Offset: 2 * word}
	}
	for i, reg := range s.saves {
		rule.SetReg(reg, unwind.Loc{Kind: unwind.AtCFA, Offset: -int32(i+2) * word})
	}
	return rule
}

func (m *machine) store(addr, value uint64) {
	word := binary.LittleEndian.AppendUint64(nil, value)[:m.arch.WordSize]
	if m.arch.BigEndian {
		slices.Reverse(word)
	}
	copy(m.memory[addr-stackBase:], word)
}

func (m *machine) top() *activation { return &m.shadow[len(m.shadow)-1] }

func (m *machine) call(t *rapid.T) {
	if m.top().shape.isLeaf || len(m.shadow) > 100 {
		return
	}
	a, word := m.arch, uint64(m.arch.WordSize)
	s := &m.shapes[rapid.IntRange(0, len(m.shapes)-1).Draw(t, "callee")]
	caller := m.top()
	caller.pc = caller.shape.entry + 0x10*rapid.Uint64Range(1, 2).Draw(t, "site")
	caller.regs, caller.savedAt = m.regs, map[arch.Reg]uint64{}
	cfa := m.regs.Values[a.SP]
	signed := caller.pc | ^a.CodeMask&(1<<(8*word)-1)
	if s.isLeaf {
		m.regs.Set(a.Link, signed)
	} else {
		m.store(cfa-word, signed)
	}
	for i, reg := range s.saves {
		caller.savedAt[reg] = cfa - uint64(i+2)*word
		m.store(caller.savedAt[reg], m.regs.Values[reg])
		m.regs.Set(reg, rapid.Uint64Range(0, 1).Draw(t, "value"))
	}
	m.regs.Set(a.SP, cfa-uint64(s.words)*word)
	if s.usesFP {
		m.regs.Set(a.FP, cfa-2*word)
		m.regs.Values[a.SP] -= word * rapid.Uint64Range(0, 1).Draw(t, "alloca")
	}
	m.shadow = append(m.shadow, activation{shape: s, pc: s.entry + 0x80})
}

func (m *machine) ret() {
	if len(m.shadow) > 1 {
		m.shadow = m.shadow[:len(m.shadow)-1]
		m.regs = m.top().regs
	}
}

// snapshot captures up to size bytes of the stack.
func (m *machine) snapshot(size int) *unwind.Snapshot {
	sp := m.regs.Values[m.arch.SP]
	used := m.memory[sp-stackBase:]
	return &unwind.Snapshot{PC: m.top().pc, Regs: m.regs, Memory: unwind.Windows{{Addr: sp, Bytes: used[:min(size, len(used))]}}}
}

func (m *machine) sites() (sites []unwind.Site) {
	for _, frame := range slices.Backward(m.shadow) {
		sites = append(sites, unwind.Site(frame.pc))
	}
	return sites
}

func fastWalk(w *unwind.Walker, s *unwind.Snapshot, code unwind.Code, h *unwind.History) (sites []unwind.Site, stop unwind.Stop) {
	node, stop := w.Stack(s, code, h)
	for ; node != 0; node = w.Tree.Parent(node) {
		sites = append(sites, w.Tree.Site(node))
	}
	return sites, stop
}

func preciseWalk(w *unwind.Walker, s *unwind.Snapshot, code unwind.Code) (sites []unwind.Site, stop unwind.Stop) {
	stop = w.Frames(s, code, func(f *unwind.Frame) bool {
		sites = append(sites, f.Site)
		return true
	})
	return sites, stop
}

func (m *machine) wander(t *rapid.T) {
	for range rapid.IntRange(0, 4).Draw(t, "returns") {
		m.ret()
	}
	for range rapid.IntRange(0, 5).Draw(t, "calls") {
		m.call(t)
	}
}

func TestReuseOfTheLastStackIsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine(t)
		w := unwind.NewWalker(m.arch)
		var history unwind.History
		for range 60 {
			m.wander(t)
			if sites, stop := fastWalk(w, m.snapshot(stackSize), m.code, &history); stop != unwind.Root || !slices.Equal(sites, m.sites()) {
				t.Fatalf("got %x and %v, want %x", sites, stop, m.sites())
			}
		}
	})
}

func TestPreciseGearFindsEveryRegisterAndWhereItIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine(t)
		for range 10 {
			m.wander(t)
		}
		m.top().regs, m.top().savedAt = m.regs, nil
		depth, savedAt := len(m.shadow), map[arch.Reg]uint64{}
		stop := unwind.NewWalker(m.arch).Frames(m.snapshot(stackSize), m.code, func(f *unwind.Frame) bool {
			depth--
			want := m.shadow[depth]
			for reg := range (m.arch.CalleeSaved | arch.SetOf(m.arch.SP)).All() {
				if addr, saved := want.savedAt[reg]; saved {
					savedAt[reg] = addr
				}
				value, known := f.Regs.Get(reg)
				if !known || value != want.regs.Values[reg] || f.Saved.Has(reg) != (savedAt[reg] != 0) || f.Saved.Has(reg) && f.SavedAt[reg] != savedAt[reg] {
					t.Fatalf("at depth %d, register %d is %#x at %#x, want %#x at %#x", depth, reg, value, f.SavedAt[reg], want.regs.Values[reg], savedAt[reg])
				}
			}
			return true
		})
		if stop != unwind.Root || depth != 0 {
			t.Fatalf("the walk ended with %v, %d frames short", stop, depth)
		}
	})
}

func TestGearsAgreeOnCutAndSmashedStacks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newMachine(t)
		w := unwind.NewWalker(m.arch)
		var history unwind.History
		junk := []uint64{0, 0x110, 0x1010, 0x1120, 0x2010, stackBase + stackSize - 64, stackBase + stackSize - 200}
		for range 40 {
			m.wander(t)
			if sp := m.regs.Values[m.arch.SP]; rapid.Bool().Draw(t, "smash") {
				at := rapid.Uint64Range(sp, stackBase+stackSize-8).Draw(t, "at") &^ uint64(m.arch.WordSize-1)
				m.store(at, rapid.SampledFrom(junk).Draw(t, "junk"))
			}
			s := m.snapshot(rapid.SampledFrom([]int{0, 12, 100, stackSize, stackSize}).Draw(t, "captured"))
			fast, fastStop := fastWalk(w, s, m.code, &history)
			if precise, preciseStop := preciseWalk(w, s, m.code); fastStop != preciseStop || !slices.Equal(fast, precise) {
				t.Fatalf("the fast gear gives %x and %v, the precise one %x and %v", fast, fastStop, precise, preciseStop)
			}
		}
	})
}
