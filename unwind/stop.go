package unwind

// A Stop is why a walk ended. Only Root means that the stack is complete.
type Stop uint8

// The reasons. Profiles store these numbers, so they never change.
const (
	Unstopped       Stop = iota // the walk can go on
	Root                        // the thread's outermost frame was reached
	NotCaptured                 // the snapshot lacks memory that the walk needs
	NotMapped                   // the target has no memory at an address that the walk needs
	NoCode                      // a pc points at no code
	NoRule                      // no table covers the code, and no convention fits it
	BadRule                     // the table that covers the code is damaged
	NoBinary                    // the file that holds the code could not be read
	LostRegister                // a rule needs a register whose value is unknown
	NoProgress                  // a rule led away from the root
	StackSwitch                 // the caller is on another stack
	TooDeep                     // more than MaxDepth frames
	UnsupportedArch             // the code is for another architecture
	NoCall                      // a return address follows no call
	ChainEnds                   // a chain of frame pointers that another tool recorded has no more
	Unrecorded                  // another tool recorded no stack
)

var stopNames = [...]string{
	Unstopped:       "not stopped",
	Root:            "root",
	NotCaptured:     "stack not captured",
	NotMapped:       "memory not mapped",
	NoCode:          "address outside any code",
	NoRule:          "no unwind information",
	BadRule:         "damaged unwind table",
	NoBinary:        "binary not readable",
	LostRegister:    "register not known",
	NoProgress:      "corrupt stack",
	StackSwitch:     "stack switch",
	TooDeep:         "too many frames",
	UnsupportedArch: "unsupported architecture",
	NoCall:          "return address follows no call",
	ChainEnds:       "frame pointers end",
	Unrecorded:      "no stack recorded",
}

func (s Stop) String() string {
	if int(s) < len(stopNames) {
		return stopNames[s]
	}
	return "unknown reason"
}
