//go:build linux

package live

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"sort"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/source"
)

// A Region is one line of /proc/PID/maps.
type Region struct {
	source.Mapping
	Executable, Writable bool
}

// Regions returns what a process has mapped now.
func Regions(pid int) ([]Region, error) {
	text, err := Maps(pid)
	return ParseRegions(text), err
}

// Maps returns the text that ParseRegions reads.
func Maps(pid int) ([]byte, error) { return os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) }

// RegionFrom returns the first of some regions that ends above addr, or nil.
func RegionFrom(regions []Region, addr uint64) *Region {
	if i := sort.Search(len(regions), func(i int) bool { return regions[i].End > addr }); i < len(regions) {
		return &regions[i]
	}
	return nil
}

// IsIn reports whether r is one of some regions.
func (r *Region) IsIn(regions []Region) bool {
	found := RegionFrom(regions, r.Start)
	return found != nil && *found == *r
}

// ParseRegions reads lines of "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
func ParseRegions(maps []byte) (regions []Region) {
	for line := range strings.Lines(string(maps)) {
		next := func(separator string) (field string) {
			field, line, _ = strings.Cut(line, separator)
			return field
		}
		number := func(separator string, base int) uint64 {
			value, _ := strconv.ParseUint(next(separator), base, 64)
			return value
		}
		var r Region
		r.Start, r.End = number("-", 16), number(" ", 16)
		permissions := next(" ")
		r.Executable, r.Writable = strings.Contains(permissions, "x"), strings.Contains(permissions, "w")
		r.Offset, _, r.Inode = number(" ", 16), next(" "), number(" ", 10)
		r.Path = strings.TrimLeft(next("\n"), " ")
		regions = append(regions, r)
	}
	return regions
}

// Numbered returns the numbers among the names in a directory of /proc.
func Numbered(dir string) (ids []int, err error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	for _, name := range names {
		if id, err := strconv.Atoi(name); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Threads returns the threads that a process has now.
func Threads(pid int) ([]int, error) { return Numbered(fmt.Sprintf("/proc/%d/task", pid)) }

// ThreadFile returns a file of /proc/PID/task/TID without its last newline, or "".
func ThreadFile(pid, tid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/%s", pid, tid, name))
	return string(bytes.TrimSuffix(text, []byte("\n")))
}

// StatFields returns the fields of a stat file, at the numbers that proc(5) gives
// them, or nil. The pid and the name are left out.
func StatFields(text []byte) []string {
	fields := strings.Fields("- - - " + string(text[bytes.LastIndexByte(text, ')')+1:]))
	if len(fields) < 52 {
		return nil
	}
	return fields
}

// A Status is the text of a thread's status file.
type Status string

// StatusOf returns "" if there is no such thread.
func StatusOf(tid int) Status { return Status(ThreadFile(tid, tid, "status")) }

// Field returns the value of any field but the first.
func (s Status) Field(name string) string {
	_, rest, _ := strings.Cut(string(s), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// Number returns a decimal field, or zero.
func (s Status) Number(name string) int {
	value, _ := strconv.Atoi(s.Field(name))
	return value
}

// Signals returns a set, in which signal n is bit n-1.
func (s Status) Signals(name string) uint64 {
	set, _ := strconv.ParseUint(s.Field(name), 16, 64)
	return set
}

// Ended reports whether the thread is gone, or is a zombie.
func (s Status) Ended() bool { return s == "" || strings.ContainsAny(s.Field("State"), "ZX") }

// AwaitExit returns when a process has ended. Unlike a wait, it works for any
// process, and takes no notice of the stops of one that is being traced.
func AwaitExit(pid int) {
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		defer unix.Close(fd)
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
		}
	}
	// Sandboxes may deny that system call.
	for s := StatusOf(pid); !s.Ended() || s.Number("Threads") > 1; s = StatusOf(pid) {
		time.Sleep(10 * time.Millisecond)
	}
}

// Describe implements source.Host.
func (*Host) Describe(pid int) []source.Event { return Describe(pid) }

// Describe returns the events that lead to the present state of a process.
func Describe(pid int) []source.Event {
	events := []source.Event{{Kind: source.Execed, PID: pid, TID: pid, Name: cmp.Or(ThreadFile(pid, pid, "comm"), "[unknown]")}}
	tids, _ := Threads(pid)
	var regions []Region
	for _, tid := range tids {
		events = append(events, source.Event{Kind: source.Renamed, PID: pid, TID: tid, Name: ThreadFile(pid, tid, "comm")})
		if len(regions) == 0 { // as for a first thread that has ended
			regions, _ = Regions(tid)
		}
	}
	for _, r := range regions {
		if r.Executable {
			events = append(events, source.Event{Kind: source.Mapped, PID: pid, TID: pid, Mapping: r.Mapping})
		}
	}
	return events
}
