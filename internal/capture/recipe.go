// Package capture describes, as data, which memory a sample takes from its
// thread. The bpf and ptrace samplers both run such a Recipe, so what to copy is
// decided in one place. It does no I/O, and is for 64-bit targets.
package capture

import "github.com/unspool/unspool/arch"

// A Recipe is a small program over the variables of one sample. It can read and
// copy the target's memory, and nothing else. It ends after its last Step.
type Recipe []Step

// The bounds of a Recipe.
const (
	// MaxSteps bounds its length.
	MaxSteps = 128
	// MaxRun bounds the steps that one sample runs, loops included. What was
	// copied until then is kept.
	MaxRun = 1 << 14
	// MaxCopy bounds what a Runner copies for one sample. A Copy past it keeps its start.
	MaxCopy = 64 << 20
)

// A Var is a variable of a Recipe. Its value is a word.
type Var uint8

// The variables that a sampler sets. All others start as zero.
const (
	Zero Var = iota
	// SP is the stack pointer. Each part of a Recipe leaves in it the address
	// from which a stack remains to be copied.
	SP
	// PC is where the thread is.
	PC
	// ThreadPointer is the base of the thread's local storage.
	ThreadPointer
	// StackTop is where the thread's own stack most likely ends.
	StackTop
	// SignalStack and SignalStackEnd bound the alternate signal stack.
	SignalStack
	SignalStackEnd
	firstFree

	// Vars is the number of variables.
	Vars = 16
)

// An Op is what a Step does.
type Op uint8

// The operations.
const (
	Add       Op = iota + 1 // A = B + C + N
	And                     // A = B & N
	Load                    // A = the word at B + N, or zero if it cannot be read
	Register                // A = the thread's register N
	RegionEnd               // A = the end of the mapping that holds B, or zero if that is not known
	IfBelow                 // go to step N if A < B
	IfEqual                 // go to step N if A = B
	Copy                    // capture the memory from A up to B + N
)

// A Step is one operation.
type Step struct {
	Op      Op
	A, B, C Var
	N       int64
}

// A Label is a place in a Recipe that is being built.
type Label int

// A Builder builds a Recipe.
type Builder struct {
	Arch *arch.Arch
	// End is past the last step that copies a stack, and for a part that comes after
	// those, past its own.
	End Label

	steps  Recipe
	labels []int
	free   Var
	later  []func(*Builder)
}

// NewBuilder starts a Recipe.
func NewBuilder(a *arch.Arch) *Builder {
	b := &Builder{Arch: a, free: firstFree}
	b.End = b.Label()
	return b
}

// Part runs build, whose variables are free again afterwards.
func (b *Builder) Part(build func(*Builder)) {
	free := b.free
	build(b)
	b.free = free
}

// AfterStacks puts a part off until the stacks have been copied. Loads from those
// cost least then.
func (b *Builder) AfterStacks(build func(*Builder)) { b.later = append(b.later, build) }

// Var returns a variable that is not in use. Its value is not defined.
func (b *Builder) Var() Var {
	if b.free++; b.free > Vars {
		panic("capture: a recipe uses too many variables")
	}
	return b.free - 1
}

// Label returns a new Label, which Mark must place.
func (b *Builder) Label() Label {
	b.labels = append(b.labels, 0)
	return Label(len(b.labels) - 1)
}

// Mark places a Label at the next step.
func (b *Builder) Mark(l Label) { b.labels[l] = len(b.steps) }

func (b *Builder) add(s Step) { b.steps = append(b.steps, s) }

// Set adds the step to = from + n.
func (b *Builder) Set(to, from Var, n int64) { b.add(Step{Op: Add, A: to, B: from, N: n}) }

// Sum adds the step to = x + y.
func (b *Builder) Sum(to, x, y Var) { b.add(Step{Op: Add, A: to, B: x, C: y}) }

// Mask adds the step to = from & bits.
func (b *Builder) Mask(to, from Var, bits int64) { b.add(Step{Op: And, A: to, B: from, N: bits}) }

// Align adds a step that rounds down to a power of two.
func (b *Builder) Align(to, from Var, unit int64) { b.Mask(to, from, -unit) }

// Load adds a step that reads a word, without capturing it.
func (b *Builder) Load(to, base Var, offset int64) { b.add(Step{Op: Load, A: to, B: base, N: offset}) }

// Register adds a step that reads a register.
func (b *Builder) Register(to Var, reg arch.Reg) { b.add(Step{Op: Register, A: to, N: int64(reg)}) }

// RegionEnd adds a step that asks where a mapping ends. It takes microseconds.
func (b *Builder) RegionEnd(to, addr Var) { b.add(Step{Op: RegionEnd, A: to, B: addr}) }

// IfBelow adds a jump that is taken if x < y.
func (b *Builder) IfBelow(x, y Var, to Label) { b.add(Step{Op: IfBelow, A: x, B: y, N: int64(to)}) }

// IfEqual adds a jump that is taken if x = y.
func (b *Builder) IfEqual(x, y Var, to Label) { b.add(Step{Op: IfEqual, A: x, B: y, N: int64(to)}) }

// Goto adds a jump.
func (b *Builder) Goto(to Label) { b.IfEqual(Zero, Zero, to) }

// IfOutside adds a jump that is taken unless start <= x <= end.
func (b *Builder) IfOutside(x, start, end Var, to Label) {
	b.IfBelow(x, start, to)
	b.IfBelow(end, x, to)
}

// Copy adds a step that captures the memory from start up to end.
func (b *Builder) Copy(start, end Var) { b.add(Step{Op: Copy, A: start, B: end}) }

// CopyBytes adds a step that captures size bytes.
func (b *Builder) CopyBytes(start Var, size int64) {
	b.add(Step{Op: Copy, A: start, B: start, N: size})
}

// Recipe ends the Recipe, and returns nil if it has more than MaxSteps.
func (b *Builder) Recipe() Recipe {
	for _, build := range b.later {
		b.Mark(b.End)
		b.End = b.Label()
		b.Part(build)
	}
	if b.Mark(b.End); len(b.steps) > MaxSteps {
		return nil
	}
	for i := range b.steps {
		if s := &b.steps[i]; s.Op == IfBelow || s.Op == IfEqual {
			s.N = int64(b.labels[s.N])
		}
	}
	return b.steps
}
