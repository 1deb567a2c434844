package check

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elfcore"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/gdbstub"
	"github.com/unspool/unspool/internal/source/ptrace"
	"github.com/unspool/unspool/internal/stopped"
	"github.com/unspool/unspool/unwind"
)

// A Session is a program that is ready to be stepped. It belongs to the
// goroutine that started it.
type Session struct {
	*Tracer
	Arch *arch.Arch
	Code *stopped.Code
	// Program is the module of the command itself.
	Program *stopped.Module

	entry     uint64
	anonymous *stopped.Module
	closers   []func()
}

// Start starts a command: under ptrace on x86-64, and else under qemu-user.
func Start(cmd *exec.Cmd, sysroot string) (_ *Session, err error) {
	program, err := image.Open(cmd.Path)
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	s := &Session{Arch: program.Arch(), anonymous: &stopped.Module{Path: source.AnonymousPath}, closers: []func(){runtime.UnlockOSThread, program.Close}}
	switch {
	case s.Arch == nil:
		err = fmt.Errorf("the architecture of %s is not supported; x86-64, arm64, little-endian arm and mips64 are", cmd.Path)
	case s.Arch == arch.AMD64 && runtime.GOARCH == "amd64":
		err = s.startNative(cmd)
	default:
		err = s.startEmulated(cmd, sysroot, program)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.Code.FindJITs()
	s.Chained, s.Local = s.Code.IsChained, s.Code.IsLocalCall
	s.closers = append(s.closers, s.Code.Runtimes.Close)
	s.Program = s.Code.Locate(unwind.NewPC(s.Arch, s.entry, false)).Module
	return s, nil
}

func (s *Session) adopt(stepper source.Stepper) (auxv map[uint64]uint64, err error) {
	s.closers = append(s.closers, stepper.Close)
	s.Tracer = NewTracer(s.Arch, stepper)
	s.Code = stopped.NewCode(s.Arch, s.Memory)
	data, err := stepper.Auxv()
	auxv = elfcore.Auxv(s.Arch, data)
	s.entry = auxv[elfcore.AuxEntry]
	return auxv, err
}

func (s *Session) startNative(cmd *exec.Cmd) error {
	stepper, err := ptrace.Start(cmd)
	if err != nil {
		return err
	}
	if _, err := s.adopt(stepper); err != nil {
		return err
	}
	mappings, err := stopped.NewLive(stepper.PID, s.Code, nil)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, mappings.Close)
	s.Code.Refresh = func() { _ = mappings.Update() }
	return mappings.Update()
}

func (s *Session) startEmulated(cmd *exec.Cmd, sysroot string, program *image.Image) error {
	files, err := stopped.NewFiles(s.Arch, sysroot, nil)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, files.Close)
	stepper, err := gdbstub.Start(s.Arch, cmd, sysroot)
	if err != nil {
		return err
	}
	auxv, err := s.adopt(stepper)
	if err != nil {
		return err
	}
	s.Code.Origin = stopped.Recorded{Files: files, Process: cmd.Process.Pid, User: os.Geteuid()}
	links := stopped.NewLinkMap(s.Code, files, stopped.Loaded(program), auxv)
	s.Code.Refresh = func() {
		s.Memory.Forget(math.MaxUint64)
		links.Update(s.Memory)
		s.mapRunning(s.Code)
	}
	return nil
}

// mapRunning makes up for a list of mappings: code that runs, or that a handler
// returns to, must be in one.
func (s *Session) mapRunning(code *stopped.Code) {
	const page = 4096
	running := []uint64{s.step.PC}
	if n := len(s.step.Callers); n > 0 && s.step.Callers[n-1].planted {
		running = append(running, s.step.Callers[n-1].PC.Addr)
	}
	for _, addr := range running {
		if !code.Holds(addr) {
			code.Map(addr&^(page-1), addr&^(page-1)+page, 0, s.anonymous)
		}
	}
}

// CodeOf returns the Code of a copy of a static program that has fewer tables.
func (s *Session) CodeOf(copied *image.Image) *stopped.Code {
	code := stopped.NewCode(s.Arch, s.Memory)
	code.MapImage(stopped.Loaded(copied), s.entry-uint64(copied.Layout().Entry))
	code.Refresh = func() { s.mapRunning(code) }
	return code
}

// Close kills the program, unless it has ended.
func (s *Session) Close() {
	for i := len(s.closers) - 1; i >= 0; i-- {
		s.closers[i]()
	}
}

// RunFunction is RunCalls for the function with a linker's name, in the program
// or in a library that it starts with.
func (s *Session) RunFunction(name string, visit func(*Step) bool) error {
	addr, found := s.Code.Find(name)
	if !found {
		if err := s.stepper.RunTo(s.entry); err != nil {
			return err
		}
		s.step.PC = s.entry
		s.Code.Refresh()
		if addr, found = s.Code.Find(name); !found {
			return fmt.Errorf("neither the program nor its libraries have a function %q; for C++, give the mangled name", name)
		}
	}
	return s.RunCalls(addr, visit)
}
