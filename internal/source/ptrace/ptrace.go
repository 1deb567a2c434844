//go:build linux

// Package ptrace stops, reads, samples and single-steps the threads of this machine.
//
// The kernel takes requests only from the thread that attached, so callers must
// hold runtime.LockOSThread.
package ptrace

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/elfcore"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/unwind"
)

func request(what, tid int, addr, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(what), uintptr(tid), addr, data, 0, 0); errno != 0 {
		return os.NewSyscallError("ptrace", errno)
	}
	return nil
}

func wait(tid int) (status unix.WaitStatus, err error) {
	for {
		if _, err = unix.Wait4(tid, &status, unix.WALL, nil); !errors.Is(err, unix.EINTR) {
			return status, os.NewSyscallError("wait4", err)
		}
	}
}

var errForeign = errors.New("is running code of another architecture")

func registerSet(tid int, kind elf.NType, buffer []byte) ([]byte, error) {
	vector := unix.Iovec{Base: &buffer[0]}
	vector.SetLen(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(tid), uintptr(kind), uintptr(unsafe.Pointer(&vector)), 0, 0)
	if errno != 0 {
		return nil, os.NewSyscallError("ptrace", errno)
	}
	return buffer[:vector.Len], nil
}

// Registers reads a stopped thread's registers into s.
func Registers(tid int, s *unwind.Snapshot) error {
	data, err := registerSet(tid, elf.NT_PRSTATUS, make([]byte, 512))
	if err != nil {
		return err
	}
	if !elfcore.Registers(live.Native, data, s) {
		return fmt.Errorf("thread %d %w", tid, errForeign)
	}
	if live.Native == arch.ARM64 {
		if data, err := registerSet(tid, unix.NT_ARM_TLS, data[:8]); err == nil {
			s.ThreadPointer = binary.NativeEndian.Uint64(data)
		}
	}
	return nil
}

// A Held thread is stopped until it is released. If this process dies first, the
// kernel releases it.
type Held struct {
	TID int
	// signal is one that arrived meanwhile, and must not be lost.
	signal unix.Signal
}

// Interrupt asks a thread to stop, without any signal. Call Await next.
func Interrupt(tid int) (*Held, error) {
	if err := unix.PtraceSeize(tid); err != nil {
		return nil, os.NewSyscallError("ptrace", err)
	}
	return &Held{TID: tid}, unix.PtraceInterrupt(tid)
}

// Await waits until the thread has stopped, and reports whether it is alive.
func (h *Held) Await() bool {
	status, err := wait(h.TID)
	if err != nil || !status.Stopped() {
		return false
	}
	if status>>16 == 0 {
		h.signal = status.StopSignal()
	} else if status.StopSignal() == unix.SIGTRAP {
		hideInterruption(h.TID)
	}
	return true
}

// Release lets the thread go on as it was, which may be stopped by job control.
func (h *Held) Release() { _ = request(unix.PTRACE_DETACH, h.TID, 0, uintptr(h.signal)) }
