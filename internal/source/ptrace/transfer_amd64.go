//go:build linux

package ptrace

import (
	"encoding/binary"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/live"
)

// A transfer is what remains of a system call that moves all its bytes unless a
// signal cuts it short. To the kernel, a tracer's interruption is such a signal.
type transfer struct {
	// call moves the bytes of one part. It has the other arguments of the original.
	call  uint64
	parts []part
	// flags are those of sendto and recvfrom.
	flags uint64
}

type part struct{ addr, size uint64 }

// remainder returns nil if the call that has just returned was not cut short.
func remainder(tid int, r *unix.PtraceRegs) *transfer {
	done := r.Rax
	if int64(r.Orig_rax) < 0 || int64(done) <= 0 {
		return nil
	}
	t := &transfer{call: r.Orig_rax, parts: []part{{r.Rsi, r.Rdx}}, flags: r.R10}
	switch r.Orig_rax {
	case unix.SYS_WRITE, unix.SYS_SENDTO, unix.SYS_READ, unix.SYS_PREAD64, unix.SYS_RECVFROM:
	case unix.SYS_WRITEV:
		t.call, t.parts = unix.SYS_WRITE, readVector(tid, r.Rsi, r.Rdx)
	case unix.SYS_READV:
		t.call, t.parts = unix.SYS_READ, readVector(tid, r.Rsi, r.Rdx)
	case unix.SYS_SENDMSG:
		t.call, t.parts, t.flags = unix.SYS_SENDTO, readMessage(tid, r.Rsi), r.Rdx
	case unix.SYS_RECVMSG:
		t.call, t.parts, t.flags = unix.SYS_RECVFROM, readMessage(tid, r.Rsi), r.Rdx
	case unix.SYS_GETRANDOM:
		t.parts = []part{{r.Rdi, r.Rsi}}
	case unix.SYS_SENDFILE:
		t.parts = []part{{0, r.R10}}
	default:
		return nil
	}
	if t.advance(done); len(t.parts) == 0 || !t.movesAll(fmt.Sprintf("/proc/%d/fd/%d", tid, int32(r.Rdi))) {
		return nil
	}
	return t
}

func readVector(tid int, addr, count uint64) (parts []part) {
	const mostParts = 1024 // UIO_MAXIOV
	data := make([]byte, 16*min(count, mostParts))
	for data = data[:live.Read(tid, addr, data)]; len(data) >= 16; data = data[16:] {
		parts = append(parts, part{binary.NativeEndian.Uint64(data), binary.NativeEndian.Uint64(data[8:])})
	}
	return parts
}

// readMessage reads the vector of a struct msghdr. One that carries control data
// as well can end early of its own accord, and is left alone.
func readMessage(tid int, addr uint64) []part {
	fields := readVector(tid, addr, 3) // the name, the vector and the control data
	if len(fields) < 3 || fields[2].size != 0 {
		return nil
	}
	return readVector(tid, fields[1].addr, fields[1].size)
}

func (t *transfer) advance(done uint64) {
	for len(t.parts) > 0 && done >= t.parts[0].size {
		done, t.parts = done-t.parts[0].size, t.parts[1:]
	}
	if len(t.parts) > 0 {
		t.parts[0] = part{t.parts[0].addr + done, t.parts[0].size - done}
	}
}

// movesAll tells the reads that return whatever there is from those that do not.
// To go on with a write that would have been short anyway does no harm.
func (t *transfer) movesAll(file string) bool {
	switch t.call {
	case unix.SYS_READ, unix.SYS_PREAD64:
		const memoryDevices = 1 // /dev/zero, /dev/urandom and the like
		var stat unix.Stat_t
		return unix.Stat(file, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFCHR && unix.Major(stat.Rdev) == memoryDevices
	case unix.SYS_RECVFROM:
		name := make([]byte, 32)
		n, _ := unix.Getxattr(file, "system.sockprotoname", name)
		protocol := string(name[:max(n, 0)])
		return t.flags&(unix.MSG_WAITALL|unix.MSG_PEEK) == unix.MSG_WAITALL && (strings.Contains(protocol, "TCP") || strings.Contains(protocol, "STREAM"))
	}
	return true
}

// next returns the registers that make the thread move the next part.
func (t *transfer) next(original *unix.PtraceRegs) *unix.PtraceRegs {
	const syscallSize = 2
	r, p := *original, t.parts[0]
	r.Rip, r.Rax, r.Orig_rax = r.Rip-syscallSize, t.call, ^uint64(0)
	switch t.call {
	case unix.SYS_GETRANDOM:
		r.Rdi, r.Rsi = p.addr, p.size
	case unix.SYS_SENDFILE:
		r.R10 = p.size
	case unix.SYS_SENDTO, unix.SYS_RECVFROM:
		r.Rsi, r.Rdx, r.R10, r.R8, r.R9 = p.addr, p.size, t.flags, 0, 0
	default:
		r.Rsi, r.Rdx = p.addr, p.size
	}
	return &r
}

// finish has the thread itself make the rest of the transfer, and then return the
// total. A signal that it does not ignore ends that early, as it would have. It
// reports whether the thread is still there.
func (t *tracee) finish(rest *transfer, original *unix.PtraceRegs) bool {
	for more := true; more && len(rest.parts) > 0 && (t.signal == 0 || t.ignores()); {
		_ = unix.PtraceSetRegs(t.tid, rest.next(original))
		why := t.toSyscall()
		if why == inSyscall {
			why = t.toSyscall()
		}
		switch why {
		case ended:
			return false
		case inSyscall:
			var r unix.PtraceRegs
			_ = unix.PtraceGetRegs(t.tid, &r)
			moved := uint64(max(0, int64(r.Rax)))
			more = moved == rest.parts[0].size || (moved > 0 || isInterruption(r.Rax)) && t.hasSignalPending()
			original.Rax += moved
			rest.advance(moved)
		case otherwise:
			more = false
		default:
		}
	}
	_ = unix.PtraceSetRegs(t.tid, original)
	return true
}

func (t *tracee) toSyscall() stop {
	_ = request(unix.PTRACE_SYSCALL, t.tid, 0, 0)
	return t.await()
}
