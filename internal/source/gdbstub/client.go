// Package gdbstub runs a foreign program under qemu-user, and steps it through
// the GDB remote serial protocol.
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
	"strconv"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/format/elfcore"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/unwind"
)

// A Client is a source.Stepper of a program under qemu-user.
type Client struct {
	arch   *arch.Arch
	qemu   *exec.Cmd
	exited chan struct{}
	conn   net.Conn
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

// Start runs cmd under qemu-user, stopped at its first instruction.
func Start(a *arch.Arch, cmd *exec.Cmd, sysroot string) (*Client, error) {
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
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &Client{arch: a, qemu: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(c.exited)
	}()
	for {
		if c.conn, err = net.Dial("unix", socket); err == nil {
			c.in = bufio.NewReaderSize(c.conn, 8<<10)
			return c, nil
		}
		select {
		case <-c.exited:
			return nil, fmt.Errorf("%s could not start the program; if it is linked dynamically, pass --sysroot with its libraries", Emulator(a))
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Close implements source.Stepper.
func (c *Client) Close() {
	_ = c.qemu.Process.Kill()
	_ = c.conn.Close()
	<-c.exited
}

// ask sends a packet and returns the answer, which lasts until the next call.
func (c *Client) ask(format string, args ...any) ([]byte, error) {
	// The first byte acknowledges the last answer, which spares a write.
	c.packet = fmt.Appendf(append(c.packet[:0], "+$"...), format, args...)
	var sum byte
	for _, b := range c.packet[2:] {
		sum += b
	}
	_, err := c.conn.Write(fmt.Appendf(c.packet, "#%02x", sum))
	if err == nil {
		_, err = c.in.ReadSlice('$')
	}
	var answer []byte
	if err == nil {
		answer, err = c.in.ReadSlice('#')
		c.packet = append(c.packet[:0], answer...)
	}
	if err == nil {
		_, err = c.in.Discard(2)
	}
	if errors.Is(err, io.EOF) {
		return nil, source.ErrExited
	} else if err != nil {
		return nil, fmt.Errorf("talking to %s: %w", Emulator(c.arch), err)
	}
	return c.packet[:len(c.packet)-1], nil
}

// resume steps or continues, and passes on any signal that comes up.
func (c *Client) resume(plain, withSignal byte) (signalled bool, err error) {
	const trap = 5
	answer, err := c.ask("%c", plain)
	for ; err == nil; signalled = true {
		if len(answer) < 3 || answer[0] == 'W' || answer[0] == 'X' {
			return false, source.ErrExited
		}
		signal, _ := strconv.ParseUint(string(answer[1:3]), 16, 8)
		if signal == trap {
			break
		}
		answer, err = c.ask("%c%02x", withSignal, signal)
	}
	return signalled, err
}

// Step implements source.Stepper.
func (c *Client) Step() (signalled bool, err error) { return c.resume('s', 'S') }

// RunTo implements source.Stepper.
func (c *Client) RunTo(addr uint64) error {
	var at unwind.Snapshot
	if err := c.Registers(&at); err != nil || at.PC == addr {
		return err
	}
	addr &^= c.arch.ThumbBit
	_, err := c.ask("Z0,%x,4", addr)
	if err == nil {
		_, err = c.resume('c', 'C')
	}
	if err == nil {
		_, err = c.ask("z0,%x,4", addr)
	}
	return err
}

// Registers implements source.Stepper.
func (c *Client) Registers(into *unwind.Snapshot) error {
	answer, err := c.ask("g")
	if err != nil {
		return err
	}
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

// Read implements source.Stepper.
func (c *Client) Read(addr uint64, p []byte) int {
	answer, err := c.ask("m%x,%x", addr, len(p))
	if err != nil || len(answer) != 2*len(p) {
		return 0
	}
	n, _ := hex.Decode(p, answer)
	return n
}

// Auxv implements source.Stepper.
func (c *Client) Auxv() ([]byte, error) {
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
