package arch

// The registers of x86-64, numbered as in the System V ABI's DWARF mapping.
const (
	RAX Reg = iota
	RDX
	RCX
	RBX
	RSI
	RDI
	RBP
	RSP
	R8
	R9
	R10
	R11
	R12
	R13
	R14
	R15
	RIP
)

// AMD64 is x86-64 with the System V calling convention.
var AMD64 = &Arch{
	Name:        "x86-64",
	Family:      FamilyAMD64,
	WordSize:    8,
	SP:          RSP,
	FP:          RBP,
	PC:          RIP,
	CalleeSaved: SetOf(RBX, RBP, R12, R13, R14, R15),
	CodeMask:    ^uint64(0),
	RegNames: []string{
		"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp",
		"r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip",
	},
}
