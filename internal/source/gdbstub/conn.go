//go:build linux

// Package gdbstub runs a foreign program under qemu-user, and talks to that in the
// GDB remote serial protocol.
package gdbstub

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/elfcore"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/unwind"
)

// A Conn is the connection to an emulator's debugger stub.
type Conn struct {
	*net.UnixConn
	arch   *arch.Arch
	in     *bufio.Reader
	packet []byte
}

// Emulator returns the name of the qemu-user command for an architecture.
func Emulator(a *arch.Arch) string {
	switch a.Family {
	case arch.FamilyARM64:
		return "qemu-aarch64"
	case arch.FamilyAMD64:
		return "qemu-x86_64"
	default:
		return "qemu-" + a.Name
	}
}

// Launch turns cmd into a run of its program under qemu-user, and has start start
// that. The program is then stopped at its first instruction.
func Launch(a *arch.Arch, cmd *exec.Cmd, sysroot string, start func(*exec.Cmd) error) (*Conn, error) {
	emulator, err := exec.LookPath(Emulator(a))
	if err != nil {
		return nil, fmt.Errorf("%s is for %s, which needs %s; install qemu-user", cmd.Path, a.Name, Emulator(a))
	}
	// Whoever connects controls the program, so the socket is in a private directory.
	dir, err := os.MkdirTemp("", "unspool-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "gdb")
	args := []string{emulator, "-g", socket, "-0", cmd.Args[0]}
	if sysroot != "" {
		args = append(args, "-L", sysroot)
	}
	cmd.Path, cmd.Args = emulator, slices.Concat(args, []string{cmd.Path}, cmd.Args[1:])
	if err := start(cmd); err != nil {
		return nil, err
	}
	for !live.StatusOf(cmd.Process.Pid).Ended() {
		if conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket}); err == nil {
			return &Conn{UnixConn: conn, arch: a, in: bufio.NewReaderSize(conn, 8<<10)}, nil
		}
		time.Sleep(2 * time.Millisecond)
	}
	_ = cmd.Wait()
	return nil, fmt.Errorf("%s could not start the program; if it is linked dynamically, pass --sysroot with its libraries", Emulator(a))
}

// Send sends a packet. Its first byte acknowledges the last answer, which spares a write.
func (c *Conn) Send(format string, args ...any) error {
	packet := fmt.Appendf(append(make([]byte, 0, 64), "+$"...), format, args...)
	var sum byte
	for _, b := range packet[2:] {
		sum += b
	}
	_, err := c.Write(fmt.Appendf(packet, "#%02x", sum))
	return c.explain(err)
}

// Receive returns the next packet, which lasts until the next call, or nil for an
// acknowledgement.
func (c *Conn) Receive() ([]byte, error) {
	first, err := c.in.ReadByte()
	if err != nil || first != '$' {
		return nil, c.explain(err)
	}
	packet, err := c.in.ReadSlice('#')
	if err == nil {
		c.packet = append(c.packet[:0], packet...)
		_, err = c.in.Discard(2)
	}
	if err != nil {
		return nil, c.explain(err)
	}
	return c.packet[:len(c.packet)-1], nil
}

func (c *Conn) explain(err error) error {
	if errors.Is(err, io.EOF) {
		return source.ErrExited
	} else if err != nil {
		return fmt.Errorf("talking to %s: %w", Emulator(c.arch), err)
	}
	return nil
}

func (c *Conn) ask(format string, args ...any) (answer []byte, err error) {
	for err = c.Send(format, args...); err == nil && answer == nil; {
		answer, err = c.Receive()
	}
	return answer, err
}

// DecodeRegisters reads the answer to "g".
func (c *Conn) DecodeRegisters(answer []byte, into *unwind.Snapshot) error {
	data, _ := hex.AppendDecode(nil, answer)
	// Put them in the kernel's order.
	switch {
	case c.arch.Family == arch.FamilyARM && len(data) > 17*4:
		data = slices.Delete(data, 16*4, len(data)-4) // obsolete floating-point registers
	case c.arch.Family == arch.FamilyMIPS64 && len(data) >= 38*8:
		data = slices.Delete(data, 34*8, 37*8) // the pc is the 38th
	}
	if c.arch.Family == arch.FamilyAMD64 || !elfcore.Registers(c.arch, data, into) {
		return fmt.Errorf("%s sent registers in an unknown layout", Emulator(c.arch))
	}
	return nil
}

// Auxv returns the program's auxiliary vector.
func (c *Conn) Auxv() ([]byte, error) {
	answer, err := c.ask("qXfer:auxv:read::0,400")
	if err != nil || len(answer) == 0 || answer[0] == 'E' {
		return nil, errors.Join(fmt.Errorf("%s gives no auxiliary vector; version 6 and later do", Emulator(c.arch)), err)
	}
	// In binary data, "}" escapes the next byte.
	parts := bytes.Split(answer[1:], []byte("}"))
	for _, part := range parts[1:] {
		if len(part) > 0 {
			part[0] ^= 0x20
		}
	}
	return bytes.Join(parts, nil), nil
}
