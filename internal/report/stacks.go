package report

import (
	"bytes"
	"encoding/binary"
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

// firstAlike returns, for each thread, the first one that has the same stack.
func firstAlike(threads []process.Thread) []int {
	firsts, index := make([]int, len(threads)), map[string]int{}
	var key []byte
	for i, t := range threads {
		key = append(key[:0], byte(t.Stop), byte(t.Signal), byte(min(t.TID, 1)))
		key = append(append(key, t.State...), 0)
		for _, f := range t.Frames {
			key = append(binary.LittleEndian.AppendUint64(key, f.PC), byte(f.Method))
			if f.Tier != "" { // an interpreter runs every function at one pc
				key = fmt.Appendf(key, "%q%q%d", f.Function, f.File, f.Line)
			}
		}
		first, known := index[string(key)]
		if !known || slices.ContainsFunc(t.Frames, func(f process.Frame) bool { return f.Registers != nil }) {
			first, index[string(key)] = i, i
		}
		firsts[i] = first
	}
	return firsts
}

// Stacks prints every thread. Those with the same stack are printed once.
func Stacks(w io.Writer, stacks *process.Stacks) {
	groups := make([][]*process.Thread, len(stacks.Threads))
	for i, first := range firstAlike(stacks.Threads) {
		groups[first] = append(groups[first], &stacks.Threads[i])
	}
	groups = slices.DeleteFunc(groups, func(group []*process.Thread) bool { return group == nil })
	for i, group := range groups {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintln(w, groupHeading(stacks.Arch, group))
		printFrames(w, group[0], 2*stacks.Arch.WordSize)
	}
}

func groupHeading(a *arch.Arch, group []*process.Thread) string {
	var tids, threadNames, goroutines []string
	for _, t := range group {
		if t.Goroutine != 0 {
			goroutines = append(goroutines, strconv.FormatUint(t.Goroutine, 10))
		}
		if tids = append(tids, strconv.Itoa(t.TID)); !slices.Contains(threadNames, t.Name) && len(threadNames) < maxListed {
			threadNames = append(threadNames, t.Name)
		}
	}
	state := " [" + names.Printable(group[0].State) + "]"
	if group[0].TID == 0 && goroutines != nil {
		return counted("Goroutine", goroutines) + state
	}
	heading := counted("Thread", tids) + " (" + names.Printable(strings.Join(threadNames, ", ")) + ")"
	if goroutines != nil {
		heading += ", " + strings.ToLower(counted("Goroutine", goroutines)) + state
	}
	if signal := group[0].Signal; signal != 0 {
		heading += ", killed by " + signalName(a, signal)
	}
	return heading
}

func counted(noun string, ids []string) string {
	if len(ids) > 1 {
		noun = fmt.Sprintf("%d %ss:", len(ids), strings.ToLower(noun))
	}
	if len(ids) > maxListed {
		ids = append(ids[:maxListed], "…")
	}
	return noun + " " + strings.Join(ids, ", ")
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
			remark = " (" + names.Printable(strings.TrimSpace(f.Module+" "+f.Tier)) + ")"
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

// StacksJSON prints every thread as one JSON object. Equal stacks are encoded
// once, as that is most of the work for a thousand threads.
func StacksJSON(w io.Writer, stacks *process.Stacks) {
	encoded := make([][]byte, len(stacks.Threads))
	fmt.Fprintf(w, `{"arch":%s,"threads":[`, marshal(stacks.Arch.Name))
	for i, first := range firstAlike(stacks.Threads) {
		t, separator, extra := &stacks.Threads[i], "", ""
		if i == first {
			encoded[i] = marshal(jsonFrames(t.Frames))
		}
		if i > 0 {
			separator = ","
		}
		if t.Signal != 0 {
			extra = fmt.Sprintf(`"signal":%d,`, t.Signal)
		}
		if t.Goroutine != 0 {
			extra += fmt.Sprintf(`"goroutine":%d,"state":%s,`, t.Goroutine, marshal(t.State))
		}
		fmt.Fprintf(w, `%s{"tid":%d,"name":%s,%s"stop":"%v","frames":%s}`, separator, t.TID, marshal(t.Name), extra, t.Stop, encoded[first])
	}
	fmt.Fprintln(w, "]}")
}

func marshal(value any) []byte {
	var text bytes.Buffer
	_ = encode(&text, value) // only a writer can fail
	return bytes.TrimSpace(text.Bytes())
}

func jsonFrames(frames []process.Frame) any {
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
		Tier      string              `json:"tier,omitempty"`
		Inlined   bool                `json:"inlined"`
		Method    string              `json:"method"`
		Registers map[string]register `json:"registers,omitempty"`
	}
	list := make([]frame, len(frames))
	for i, f := range frames {
		list[i] = frame{address(f.PC), f.Function, f.File, f.Line, f.Module, f.Tier, f.Inlined, f.Method.String(), map[string]register{}}
		for _, r := range f.Registers {
			list[i].Registers[r.Name] = register{address(r.Value), address(r.SavedAt)}
		}
	}
	return list
}
