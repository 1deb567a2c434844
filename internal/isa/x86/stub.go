package x86

import "bytes"

// stubInstructions are all the instructions that bfd, gold, lld and mold put in
// a procedure linkage table, padding aside.
var stubInstructions = []struct {
	opcode  []byte
	operand int
	pushes  bool
	loads   bool // jumps through a GOT slot
}{
	{opcode: endbr64},
	{opcode: []byte{0x68}, operand: 4, pushes: true},            // push $index
	{opcode: []byte{0xff, 0x35}, operand: 4, pushes: true},      // push slot(%rip)
	{opcode: []byte{0x41, 0x53}, pushes: true},                  // push %r11
	{opcode: []byte{0x41, 0xbb}, operand: 4},                    // mov $index,%r11d
	{opcode: []byte{0xff, 0x25}, operand: 4, loads: true},       // jmp *slot(%rip)
	{opcode: []byte{0xf2, 0xff, 0x25}, operand: 4, loads: true}, // bnd jmp *slot(%rip)
	{opcode: []byte{0xe9}, operand: 4},                          // jmp header
	{opcode: []byte{0xf2, 0xe9}, operand: 4},                    // bnd jmp header
}

// A Stub is one entry of a procedure linkage table.
type Stub struct {
	// Slot is the address of the GOT slot that the stub jumps through, or zero.
	Slot uint64
	// Pushed counts the words that are on the stack, above the return address,
	// when the instruction that was asked about is reached.
	Pushed int
	// Reached is set if an instruction of the stub starts at that address.
	Reached bool
	// Resolver is set for the table's header, which calls the dynamic linker.
	Resolver bool
}

// DecodeStub reads the entry that code starts with, which is at addr, as far as
// pc. An instruction belongs to it if it starts within size bytes.
func DecodeStub(code []byte, size int, addr, pc uint64) Stub {
	var stub Stub
	pushed := 0
	for rest, known := code, true; known && len(code)-len(rest) < size; {
		known = false
		for _, in := range stubInstructions {
			length := len(in.opcode) + in.operand
			if !bytes.HasPrefix(rest, in.opcode) || length > len(rest) {
				continue
			}
			if in.pushes && in.opcode[0] == 0xff {
				stub.Resolver = true
			}
			if addr+uint64(len(code)-len(rest)) == pc {
				stub.Pushed, stub.Reached = pushed, true
			}
			if rest, known = rest[length:], true; in.loads && stub.Slot == 0 {
				stub.Slot = relative(code, rest, addr)
			}
			if in.pushes {
				pushed++
			}
			break
		}
	}
	// A header that pushes only the library was handed the index on the stack.
	if stub.Resolver && pushed == 1 {
		stub.Pushed++
	}
	return stub
}
