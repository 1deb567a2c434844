package unwind

import "github.com/unspool/unspool/arch"

// A Rule says how to get from a frame, at one pc, to its caller. Every table
// format and every analysis is lowered to it. It is comparable and holds no
// pointers, so it can be interned in a map.
type Rule struct {
	// End, unless it is Unstopped, says why the frame has no caller to go to.
	// The other fields then have no meaning.
	End Stop
	// Method is where the rule came from.
	Method Method
	// Interrupts is set when the caller made no call, but was interrupted, as
	// by a signal. Its pc is then exact, and its stack may be another one.
	Interrupts bool
	// Guess is set when the rule is a convention that the code may not follow.
	Guess bool
	// LosesSP is set when the CFA is only a lower bound of the caller's sp, as
	// after a frame-pointer step where the saved pair can be anywhere in a frame.
	LosesSP bool
	// Switches is set where a language's runtime may have moved sp to another
	// stack. The other fields hold if it has not, which only a Resumer can tell.
	Switches bool
	// Varies is set where the pc alone does not say what a frame is, as in an
	// interpreter, or in code that a JIT can replace. An Identifier is then asked.
	Varies bool
	spare  [1]byte //nolint:unused // so that a Rule has no padding, and hashes as plain memory

	// CFA is the canonical frame address, which is the caller's sp unless the
	// rule sets that register too.
	CFA Loc
	// PC is the caller's pc.
	PC Loc

	changed arch.RegSet
	regs    [arch.MaxRegs]Loc
	exprLen uint8
	exprs   [maxExprBytes]byte
}

// maxExprBytes bounds the DWARF expressions of one Rule. glibc's vector math,
// the heaviest user known, spends 14 bytes on each of up to six registers.
const maxExprBytes = 127

// A Loc says where a value of the caller is. The zero Loc means "unchanged".
type Loc struct {
	Kind   LocKind
	Base   arch.Reg
	length uint16 // of the expression that starts at Offset in Rule.exprs
	Offset int32
}

// A LocKind selects the equation of a Loc. Registers on the right-hand side
// have the values of the frame that the Rule describes.
type LocKind uint8

// The kinds of Loc.
const (
	Same      LocKind = iota // value = the same register
	Undefined                // the value is lost
	AtCFA                    // value = *(CFA + Offset)
	IsCFA                    // value = CFA + Offset
	AtReg                    // value = *(Base + Offset)
	IsReg                    // value = Base + Offset
	AtExpr                   // value = *(expression); see Rule.Expr
	IsExpr                   // value = expression
)

// Reg returns where the caller's value of reg is.
func (r *Rule) Reg(reg arch.Reg) Loc { return r.regs[reg] }

// SetReg says where the caller's value of reg is.
func (r *Rule) SetReg(reg arch.Reg, loc Loc) {
	r.regs[reg] = loc
	r.changed &^= 1 << reg
	if loc.Kind != Same {
		r.changed |= 1 << reg
	}
}

// Expr stores a DWARF expression in the rule and returns a Loc, of kind AtExpr
// or IsExpr, that runs it. Except in the Loc of the CFA itself, it starts with
// the CFA on its stack. If the rule is full, the Loc is Undefined.
func (r *Rule) Expr(kind LocKind, program []byte) Loc {
	start := int(r.exprLen)
	if start+len(program) > len(r.exprs) {
		return Loc{Kind: Undefined}
	}
	r.exprLen += uint8(copy(r.exprs[start:], program))
	return Loc{Kind: kind, Offset: int32(start), length: uint16(len(program))}
}

// A Method is how a frame was found.
type Method uint8

// The methods. Profiles store these numbers, so they never change.
const (
	ByRegisters    Method = iota // the innermost frame: no rule was needed
	ByCFI                        // .eh_frame or .debug_frame
	ByGoTable                    // Go's pclntab
	ByInstructions               // by reading the code, as in a PLT stub
	ByFramePointer               // by the frame-pointer convention
	BySignalFrame                // from the context that the kernel saved
	ByKernel                     // by the kernel's own unwinder
	ByExidx                      // arm's .ARM.exidx
	ByPdr                        // MIPS's .pdr
	ByRuntime                    // from a language runtime's own records and conventions
)

var methodNames = [...]string{
	ByRegisters:    "registers",
	ByCFI:          "cfi",
	ByGoTable:      "go-table",
	ByInstructions: "instructions",
	ByFramePointer: "frame-pointer",
	BySignalFrame:  "signal-frame",
	ByKernel:       "kernel",
	ByExidx:        "exidx",
	ByPdr:          "pdr",
	ByRuntime:      "runtime",
}

func (m Method) String() string {
	if int(m) < len(methodNames) {
		return methodNames[m]
	}
	return "unknown"
}
