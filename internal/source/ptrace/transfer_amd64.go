//go:build linux

package ptrace

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/live"
)

// A transfer is what remains of a system call that moves all its bytes unless a
// signal cuts it short. To the kernel, a tracer's interruption is such a signal.
type transfer struct {
	tid      int
	original unix.PtraceRegs
	parts    []part
	isSocket bool
}

type part struct{ addr, size uint64 }

// remainder returns nil if the call that has just returned was not cut short.
func remainder(tid int, r *unix.PtraceRegs) *transfer {
	done := r.Rax
	if int64(r.Orig_rax) < 0 || int64(done) <= 0 {
		return nil
	}
	t := &transfer{tid: tid, original: *r}
	switch r.Orig_rax {
	case unix.SYS_WRITE, unix.SYS_SENDTO, unix.SYS_READ, unix.SYS_PREAD64, unix.SYS_RECVFROM:
		t.parts = []part{{r.Rsi, r.Rdx}}
	case unix.SYS_WRITEV, unix.SYS_READV:
		t.parts = readVector(tid, r.Rsi, r.Rdx)
	case unix.SYS_SENDMSG, unix.SYS_RECVMSG:
		t.parts = readMessage(tid, r.Rsi)
	case unix.SYS_GETRANDOM:
		t.parts = []part{{r.Rdi, r.Rsi}}
	case unix.SYS_SENDFILE:
		t.parts = []part{{0, r.R10}}
	}
	if t.advance(done); len(t.parts) == 0 || r.Orig_rax != unix.SYS_GETRANDOM && !t.wasCutShort() {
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

// wasCutShort rules out the calls that are short by their nature, as a read of a
// pipe is. To go on with one of those could block, or raise a signal.
func (t *transfer) wasCutShort() bool {
	r := &t.original
	file := fmt.Sprintf("/proc/%d/fd/%d", t.tid, int32(r.Rdi))
	var stat unix.Stat_t
	if unix.Stat(file, &stat) != nil {
		return false
	}
	kind, flags := stat.Mode&unix.S_IFMT, r.R10
	if t.isSocket = kind == unix.S_IFSOCK; t.isSocket && t.hasFailed() {
		return false
	}
	switch r.Orig_rax {
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_PREAD64:
		const memory, zero, full, random, urandom = 1, 5, 7, 8, 9
		return kind == unix.S_IFCHR && unix.Major(stat.Rdev) == memory && slices.Contains([]uint32{zero, full, random, urandom}, unix.Minor(stat.Rdev))
	case unix.SYS_RECVMSG:
		flags = r.Rdx
		fallthrough
	case unix.SYS_RECVFROM:
		name := make([]byte, 32)
		n, _ := unix.Getxattr(file, "system.sockprotoname", name)
		protocol := string(name[:max(n, 0)])
		return flags&(unix.MSG_WAITALL|unix.MSG_PEEK) == unix.MSG_WAITALL && (strings.Contains(protocol, "TCP") || strings.Contains(protocol, "STREAM"))
	case unix.SYS_SENDFILE:
		return t.isSocket
	}
	return t.isSocket || kind == unix.S_IFIFO || kind == unix.S_IFCHR
}

// hasFailed looks, where that is allowed, for an error that another call would
// take away from the program.
func (t *transfer) hasFailed() bool {
	process, err := unix.PidfdOpen(live.StatusOf(t.tid).Number("Tgid"), 0)
	if err != nil {
		return false
	}
	defer unix.Close(process)
	socket, err := unix.PidfdGetfd(process, int(int32(t.original.Rdi)), 0)
	if err != nil {
		return false
	}
	defer unix.Close(socket)
	state := []unix.PollFd{{Fd: int32(socket)}}
	_, _ = unix.Poll(state, 0)
	return state[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}

// next returns the registers that make the thread move the next part. It makes the
// same call again, as a seccomp filter may allow no other.
func (t *transfer) next() *unix.PtraceRegs {
	const syscallSize = 2
	r, p := t.original, t.parts[0]
	r.Rip, r.Rax, r.Orig_rax = r.Rip-syscallSize, r.Orig_rax, ^uint64(0)
	switch r.Rax {
	case unix.SYS_GETRANDOM:
		r.Rdi, r.Rsi = p.addr, p.size
	case unix.SYS_SENDFILE:
		r.R10 = p.size
	case unix.SYS_SENDTO, unix.SYS_RECVFROM:
		r.Rsi, r.Rdx, r.R10, r.R8, r.R9 = p.addr, p.size, r.R10&^unix.MSG_FASTOPEN, 0, 0
	case unix.SYS_WRITEV, unix.SYS_READV:
		r.Rsi, r.Rdx = t.describe(p), 1
	case unix.SYS_SENDMSG, unix.SYS_RECVMSG:
		r.Rsi, r.Rdx = t.describe(p)+16, r.Rdx&^unix.MSG_FASTOPEN
	default:
		r.Rsi, r.Rdx = p.addr, p.size
	}
	return &r
}

// describe puts an iovec, and after it a msghdr, in the unused part of the stack.
func (t *transfer) describe(p part) (addr uint64) {
	words := [9]uint64{p.addr, p.size, 5: 1}
	addr = (t.original.Rsp - capture.RedZone - 8*uint64(len(words))) &^ 7
	words[4] = addr
	data, _ := binary.Append(nil, binary.NativeEndian, words)
	_, _ = unix.PtracePokeData(t.tid, uintptr(addr), data)
	return addr
}

// finish has the thread itself make the rest of the transfer, and then return the
// total. A signal that it does not ignore ends that early, as it would have. It
// reports whether the thread is still there.
func (t *tracee) finish(rest *transfer) bool {
	for more := true; more && len(rest.parts) > 0 && (t.signal == 0 || t.ignores()); {
		_ = unix.PtraceSetRegs(t.tid, rest.next())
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
			// A socket may have come to the end of its timeout.
			more = moved == rest.parts[0].size || isInterruption(r.Rax) || moved > 0 && (!rest.isSocket || t.hasSignalPending())
			rest.original.Rax += moved
			rest.advance(moved)
		case otherwise:
			more = false
		default:
		}
	}
	_ = unix.PtraceSetRegs(t.tid, &rest.original)
	return true
}

func (t *tracee) toSyscall() stop {
	_ = request(unix.PTRACE_SYSCALL, t.tid, 0, 0)
	return t.await()
}
