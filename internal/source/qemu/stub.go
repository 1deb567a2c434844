//go:build linux

package qemu

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source/gdbstub"
	"github.com/unspool/unspool/internal/source/ptrace"
	"github.com/unspool/unspool/unwind"
)

// A stub serves the threads that come to the emulator's debugger stub, which every
// signal of the program's brings one to. The emulator has no lock there: threads
// that come together all write to one socket, and any of them may read the answer.
type stub struct {
	conn *gdbstub.Conn
	pid  int
	// descriptor is the emulator's for the socket, as /proc spells it.
	descriptor string
	// incoming has each packet, "" for an acknowledgement, and then gone.
	incoming chan string
	// visitors are the threads that are in the stub.
	visitors []visitor
	// leaving is the thread that was resumed last.
	leaving int
	// hangUp asks to close the connection in place of resuming a thread.
	hangUp, closed bool
}

const gone = "W"

type visitor struct {
	tid, signal int
	// judged is set once signal is the one to resume it with.
	judged bool
}

// A judge says whether a thread's signal is to be swallowed.
type judge func(tid, signal int, registers func(*unwind.Snapshot) bool) (swallow bool)

func newStub(conn *gdbstub.Conn, pid int) *stub {
	s := &stub{conn: conn, pid: pid, incoming: make(chan string, 64)}
	// Its only thread is about to wait for the socket, if it does not yet.
	for range 1000 {
		if fields := strings.Fields(live.ThreadFile(pid, pid, "syscall")); len(fields) > 2 {
			fd, _ := strconv.ParseUint(fields[1], 0, 64)
			if file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, fd)); strings.HasPrefix(file, "socket:") {
				s.descriptor = fields[1]
				break
			}
		}
		time.Sleep(time.Millisecond)
	}
	return s
}

// begin lets the program run.
func (s *stub) begin() {
	go func() {
		for {
			packet, err := s.conn.Receive()
			if err != nil {
				s.incoming <- gone
				return
			}
			s.incoming <- string(packet)
		}
	}()
	_ = s.conn.Send("c")
}

// note takes in a message, and reports whether it was unasked for.
func (s *stub) note(message string) bool {
	switch {
	case strings.HasPrefix(message, "W") || strings.HasPrefix(message, "X"):
		s.close()
	case strings.HasPrefix(message, "T") && len(message) > 3:
		signal, _ := strconv.ParseUint(message[1:3], 16, 8)
		_, thread, _ := strings.Cut(message, "thread:")
		thread, _, _ = strings.Cut(thread, ";")
		tid, _ := strconv.ParseUint(thread[strings.IndexByte(thread, '.')+1:], 16, 31)
		s.admit(visitor{tid: int(tid), signal: int(signal)})
	default:
		return false
	}
	return true
}

// close ends the wait of every thread that reads the socket, and of the emulator
// before it exits.
func (s *stub) close() {
	_, _ = s.conn.Write([]byte("+"))
	_ = s.conn.CloseWrite()
	s.closed, s.visitors = true, nil
}

// await returns the next message, unless something else comes first.
func (s *stub) await() (message string, ok bool) {
	select {
	case message = <-s.incoming:
		return message, !s.note(message)
	case <-time.After(100 * time.Millisecond):
		return "", false
	}
}

// serve takes a message, and returns when no thread is in the stub.
func (s *stub) serve(message string, swallow judge) {
	if s.note(message); len(s.visitors) == 0 || s.closed {
		return
	}
	s.awaitLeaving()
	alone := len(s.incoming) == 0
	s.judge(&s.visitors[0], swallow, func(into *unwind.Snapshot) bool {
		var answer string
		for alone = alone && s.conn.Send("g") == nil; alone && answer == ""; {
			answer, alone = s.await()
		}
		return alone && s.conn.DecodeRegisters([]byte(answer), into) == nil
	})
	if alone = alone && len(s.incoming) == 0; alone && s.hangUp {
		s.close()
		return
	}
	if alone && !s.closed {
		s.resume(s.visitors[0])
		if _, alone = s.await(); alone {
			s.visitors = s.visitors[:0]
			return
		}
	}
	s.untangle(swallow)
}

func (s *stub) judge(v *visitor, swallow judge, registers func(*unwind.Snapshot) bool) {
	tid, signal := v.tid, v.signal
	if !v.judged && swallow(tid, signal, registers) {
		signal = 0
	}
	// Asking for registers may have changed the list.
	if i := slices.IndexFunc(s.visitors, func(v visitor) bool { return v.tid == tid }); i >= 0 {
		s.visitors[i] = visitor{tid, signal, true}
	}
}

// awaitLeaving must come before any packet. A thread acknowledges one before it
// acts on it, and two that act at once bring the emulator down. It blocks every
// signal for as long as it is in the stub.
func (s *stub) awaitLeaving() {
	for deadline := time.Now().Add(time.Second); s.leaving != 0 && time.Now().Before(deadline); time.Sleep(50 * time.Microsecond) {
		if status := live.StatusOf(s.leaving); !hasSignal(status, "SigBlk") || !strings.HasPrefix(status.Field("State"), "R") {
			break
		}
	}
	s.leaving = 0
}

func (s *stub) resume(v visitor) {
	if s.leaving = v.tid; v.signal == 0 {
		_ = s.conn.Send("c")
	} else {
		_ = s.conn.Send("C%02x", v.signal)
	}
}

// untangle resumes the visitors one by one, while the others are kept from reading.
func (s *stub) untangle(swallow judge) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for s.settle(); len(s.visitors) > 0 && !s.closed; s.settle() {
		s.judge(&s.visitors[0], swallow, func(*unwind.Snapshot) bool { return false })
		var held []*ptrace.Held
		for _, other := range s.visitors[1:] {
			if h, err := ptrace.Interrupt(other.tid); err == nil && h.Await() {
				held = append(held, h)
			}
		}
		if len(s.incoming) == 0 {
			s.resume(s.visitors[0])
			if _, acknowledged := s.await(); acknowledged && !s.closed {
				s.visitors = s.visitors[1:]
			}
		}
		s.awaitLeaving()
		for _, h := range held {
			h.Release()
		}
	}
}

// settle makes the list of visitors true. One may have left on an answer that was
// meant for another, or stayed in spite of its own, or have had its packet garbled.
func (s *stub) settle() {
	s.awaitLeaving()
	for more := true; more && !s.closed; more = len(s.incoming) > 0 {
		for len(s.incoming) > 0 {
			s.note(<-s.incoming)
		}
		s.visitors = slices.DeleteFunc(s.visitors, func(v visitor) bool { return !s.awaitInStub(v.tid) })
	}
}

// awaitInStub waits until a thread has either left, or gone to sleep.
func (s *stub) awaitInStub(tid int) bool {
	s.leaving = tid
	s.awaitLeaving()
	return s.isInStub(tid)
}

func (s *stub) isInStub(tid int) bool {
	fields := strings.Fields(live.ThreadFile(s.pid, tid, "syscall"))
	return len(fields) > 2 && fields[1] == s.descriptor
}

// rescue resumes the threads that wait in the stub with no packet on its way. What
// their signals were cannot be known.
func (s *stub) rescue(swallow judge) {
	tids, _ := live.Threads(s.pid)
	stuck := slices.DeleteFunc(tids, func(tid int) bool { return !s.isInStub(tid) })
	if len(stuck) == 0 || s.closed {
		return
	}
	time.Sleep(time.Millisecond)
	s.settle()
	for _, tid := range stuck {
		s.admit(visitor{tid: tid, judged: true})
	}
	s.untangle(swallow)
}

func (s *stub) admit(v visitor) {
	if !slices.ContainsFunc(s.visitors, func(known visitor) bool { return known.tid == v.tid }) {
		s.visitors = append(s.visitors, v)
	}
}
