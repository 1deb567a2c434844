//go:build linux

package gdbstub

import (
	"encoding/hex"
	"os/exec"
	"strconv"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/unwind"
)

// A Stepper is a source.Stepper of a program under qemu-user.
type Stepper struct {
	*Conn
	qemu *exec.Cmd
}

// Start runs cmd under qemu-user, stopped at its first instruction.
func Start(a *arch.Arch, cmd *exec.Cmd, sysroot string) (*Stepper, error) {
	conn, err := Launch(a, cmd, sysroot, (*exec.Cmd).Start)
	return &Stepper{conn, cmd}, err
}

// Close implements source.Stepper.
func (c *Stepper) Close() {
	_ = c.qemu.Process.Kill()
	_ = c.Conn.Close()
	_ = c.qemu.Wait()
}

// resume steps or continues, and passes on any signal that comes up.
func (c *Stepper) resume(plain, withSignal byte) (signalled bool, err error) {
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
func (c *Stepper) Step() (signalled bool, err error) { return c.resume('s', 'S') }

// RunTo implements source.Stepper.
func (c *Stepper) RunTo(addr uint64) error {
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
func (c *Stepper) Registers(into *unwind.Snapshot) error {
	answer, err := c.ask("g")
	if err != nil {
		return err
	}
	return c.DecodeRegisters(answer, into)
}

// Read implements source.Stepper.
func (c *Stepper) Read(addr uint64, p []byte) int {
	answer, err := c.ask("m%x,%x", addr, len(p))
	if err != nil || len(answer) != 2*len(p) {
		return 0
	}
	n, _ := hex.Decode(p, answer)
	return n
}
