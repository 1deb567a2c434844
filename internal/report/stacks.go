package report

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/process"
	"github.com/unspool/unspool/unwind"
)

// Stacks prints every thread. Those with the same stack are printed once.
func Stacks(w io.Writer, stacks *process.Stacks) {
	var groups [][]*process.Thread
	index := map[string]int{}
	var key []byte
	for i := range stacks.Threads {
		t := &stacks.Threads[i]
		key = append(key[:0], byte(t.Stop), byte(t.Signal))
		for _, f := range t.Frames {
			if key = strconv.AppendUint(append(key, ' '), f.PC, 16); f.Registers != nil {
				key = strconv.AppendInt(append(key, '#'), int64(i), 10)
			}
		}
		at, known := index[string(key)]
		if !known {
			at, index[string(key)], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], t)
	}
	for i, group := range groups {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintln(w, groupHeading(stacks.Arch, group))
		printFrames(w, group[0], 2*stacks.Arch.WordSize)
	}
}

func groupHeading(a *arch.Arch, group []*process.Thread) string {
	var tids, threadNames []string
	for _, t := range group {
		if tids = append(tids, strconv.Itoa(t.TID)); !slices.Contains(threadNames, t.Name) && len(threadNames) < maxListed {
			threadNames = append(threadNames, t.Name)
		}
	}
	heading := "Thread "
	if len(group) > 1 {
		heading = fmt.Sprintf("%d threads: ", len(group))
	}
	if len(tids) > maxListed {
		tids = append(tids[:maxListed], "…")
	}
	heading += strings.Join(tids, ", ") + " (" + names.Printable(strings.Join(threadNames, ", ")) + ")"
	if signal := group[0].Signal; signal != 0 {
		heading += ", killed by " + signalName(a, signal)
	}
	return heading
}

// signalName knows the signals that dump core. MIPS numbers some its own way.
func signalName(a *arch.Arch, number int) string {
	known := map[int]string{3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV", 31: "SIGSYS"}
	if a.Family == arch.FamilyMIPS64 {
		known[7], known[10], known[12], known[31] = "SIGEMT", "SIGBUS", "SIGSYS", "SIGXFSZ"
	}
	if name, ok := known[number]; ok {
		return name
	}
	return "signal " + strconv.Itoa(number)
}

func printFrames(w io.Writer, t *process.Thread, digits int) {
	for i, f := range t.Frames {
		address, remark := fmt.Sprintf("0x%0*x", digits, f.PC), ""
		if f.Inlined {
			address = pad("inlined", len(address))
		} else if f.Module != "" {
			remark = " (" + names.Printable(f.Module) + ")"
		}
		if f.Method == unwind.ByFramePointer && !f.Inlined {
			remark += " [by frame pointer]"
		}
		fmt.Fprintf(w, "#%-3d %s  %s%s%s\n", i, address, names.Printable(f.Function), sourceSuffix(f.File, f.Line), remark)
		for _, r := range f.Registers {
			if fmt.Fprintf(w, "       %-4s 0x%0*x", r.Name, digits, r.Value); r.SavedAt != 0 {
				fmt.Fprintf(w, "  saved at %#x", r.SavedAt)
			}
			fmt.Fprintln(w)
		}
	}
	if t.Stop != unwind.Root {
		fmt.Fprintln(w, "    ", Incomplete(t.Stop))
	}
}

func sourceSuffix(file string, line int) string {
	if line == 0 {
		return ""
	}
	return fmt.Sprintf(" at %s:%d", names.Printable(file), line)
}

// An address is written to JSON as a string, since not every reader has 64 bits.
type address uint64

func (a address) MarshalText() ([]byte, error) {
	return strconv.AppendUint([]byte("0x"), uint64(a), 16), nil
}

// StacksJSON prints every thread as one JSON object.
func StacksJSON(w io.Writer, stacks *process.Stacks) {
	type register struct {
		Value   address `json:"value"`
		SavedAt address `json:"saved_at,omitzero"`
	}
	type frame struct {
		PC        address             `json:"pc"`
		Function  string              `json:"function"`
		File      string              `json:"file"`
		Line      int                 `json:"line"`
		Module    string              `json:"module"`
		Inlined   bool                `json:"inlined"`
		Method    string              `json:"method"`
		Registers map[string]register `json:"registers,omitempty"`
	}
	type thread struct {
		TID    int     `json:"tid"`
		Name   string  `json:"name"`
		Signal int     `json:"signal,omitzero"`
		Stop   string  `json:"stop"`
		Frames []frame `json:"frames"`
	}
	var all struct {
		Arch    string   `json:"arch"`
		Threads []thread `json:"threads"`
	}
	all.Arch = stacks.Arch.Name
	for _, t := range stacks.Threads {
		frames := make([]frame, len(t.Frames))
		for i, f := range t.Frames {
			if frames[i] = (frame{address(f.PC), f.Function, f.File, f.Line, f.Module, f.Inlined, f.Method.String(), nil}); f.Registers != nil {
				frames[i].Registers = map[string]register{}
			}
			for _, r := range f.Registers {
				frames[i].Registers[r.Name] = register{address(r.Value), address(r.SavedAt)}
			}
		}
		all.Threads = append(all.Threads, thread{t.TID, t.Name, t.Signal, t.Stop.String(), frames})
	}
	_ = encode(w, all) // only the writer can fail
}
