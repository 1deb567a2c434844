package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/outfile"
	"github.com/unspool/unspool/internal/sampler"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/vm/known"
)

func (o *recordOptions) run(command []string) (err error) {
	front := findFront()
	if front == nil {
		return runAsFront()
	}
	choice := sampler.Options{Method: o.sampler, Event: o.event, Rate: o.rate, Wall: o.wall, Sysroot: o.sysroot}
	target, err := o.findTarget(command, &choice)
	if err != nil {
		return err
	}
	clean := func() {}
	if target.cmd != nil {
		if clean, err = known.Prepare(target.cmd, o.dartInlines); err != nil {
			return err
		}
		defer clean()
	}
	if o.sysroot != "" {
		o.debugDirs = append(o.debugDirs, filepath.Join(o.sysroot, "usr/lib/debug"))
	}
	downloads, endDownloads := context.WithCancel(context.Background())
	defer endDownloads()
	host, err := live.NewHost(&image.Loader{DebugDirs: o.debugDirs, Context: downloads})
	if err != nil {
		return err
	}
	defer host.Close()
	r := recording{recordOptions: o, target: target, host: host, front: front, hurry: endDownloads}
	if r.sampler, err = sampler.Open(choice); err != nil {
		return err
	}
	defer func() {
		defer time.AfterFunc(source.TickPeriod, func() { front.dismiss(conclude(err)) }).Stop()
		r.sampler.Close()
	}()
	file, err := outfile.Create(o.output)
	if err != nil {
		return err
	}

	err = r.record(file)
	clean() // now, as the command may outlive this process
	if err = cmp.Or(err, file.Close()); !target.started() {
		return err
	}
	if err != nil {
		warn(err) // now, as the command may run for long
	}
	status := target.wait()
	if err != nil {
		status = max(status, 1)
	}
	return exitError{status: status}
}

func (o *recordOptions) findTarget(command []string, choice *sampler.Options) (t *target, err error) {
	choice.Scope = live.Scope{PIDs: o.pids, All: o.all}
	for _, pid := range o.pids {
		status := live.StatusOf(pid)
		if status == "" {
			return nil, fmt.Errorf("there is no process %d", pid)
		}
		if process := status.Number("Tgid"); process != pid {
			return nil, fmt.Errorf("%d is a thread of process %d; record that, and pick the thread with: unspool report --thread %d", pid, process, pid)
		}
	}
	if o.cgroup != "" {
		if choice.Scope.Cgroup, err = live.FindCgroup(o.cgroup); err != nil {
			return nil, err
		}
	}
	if t, err = newTarget(command, o.pids); err == nil && t.cmd != nil {
		choice.Foreign = foreignArch(t.cmd.Path)
	}
	if err == nil && o.sysroot != "" && choice.Foreign == nil {
		err = errors.New("--sysroot is for a command of another architecture; other programs have their own files")
	}
	return t, err
}

func foreignArch(path string) *arch.Arch {
	program, err := image.Open(path)
	if err != nil {
		return nil
	}
	defer program.Close()
	if program.Arch() == live.Native {
		return nil
	}
	return program.Arch()
}
