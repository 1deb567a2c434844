package dart

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/unspool/unspool/internal/format/perfmap"
	"github.com/unspool/unspool/internal/vm"
)

const (
	mapFlag  = "--generate-perf-events-symbols"
	loopback = "127.0.0.1"
)

var serviceFlag = regexp.MustCompile(`^--(observe|enable.vm.service|write.service.info|disable.service)`)

// inliners has the *inliner of each *exec.Cmd whose service is in use.
var inliners sync.Map

// Prepare has a command that runs a program in Dart's JIT write a perf map and, for inlines,
// start its VM service. It returns what removes their files, and may be called more than once.
func Prepare(cmd *exec.Cmd, inlines bool) (clean func(), err error) {
	if !isSDK(cmd.Path) || !runsProgram(cmd.Args[1:]) {
		if inlines {
			err = errors.New("--dart-inlines needs a command such as: dart app.dart, with no flag for a perf map")
		}
		return func() {}, err
	}
	flags, endService := []string{mapFlag}, func() {}
	if inlines {
		if i := slices.IndexFunc(cmd.Args, serviceFlag.MatchString); i >= 0 {
			return endService, errors.New("--dart-inlines starts the VM service itself, so leave out " + cmd.Args[i])
		}
		// Only its owner can enter it, as the VM lets anyone read the file.
		dir, err := os.MkdirTemp("", "unspool-dart-")
		if err != nil {
			return endService, err
		}
		ctx, cancel := context.WithCancel(context.Background())
		in := &inliner{service: newService(ctx, filepath.Join(dir, "service.json")), asked: map[*vm.Code]*object{}}
		flags = append(flags, "--enable-vm-service=0/"+loopback, "--no-dds", "--write-service-info="+in.infoPath,
			"-DSILENT_VM_SERVICE=true", "-DSILENT_OBSERVATORY=true")
		inliners.Store(cmd, in)
		go in.run()
		endService = func() {
			cancel()
			inliners.Delete(cmd)
			_ = os.RemoveAll(dir)
		}
	}
	cmd.Args = slices.Concat(cmd.Args[:1], flags, cmd.Args[1:])
	return func() {
		if endService(); cmd.Process != nil {
			_ = os.Remove(perfmap.Path(cmd.Process.Pid))
		}
	}, nil
}

// inlinerOf returns nil for a process that Prepare has started no service in.
func inlinerOf(origin vm.Origin) *inliner {
	for key, value := range inliners.Range {
		if cmd, _ := key.(*exec.Cmd); origin != nil && cmd.Process != nil {
			if pid, _ := origin.PID(); pid == cmd.Process.Pid {
				in, _ := value.(*inliner)
				return in
			}
		}
	}
	return nil
}

// isSDK is false for an AOT runtime, even one that is called dart. That would refuse the
// flag, or pass it to the program.
func isSDK(path string) bool {
	path, err := filepath.EvalSymlinks(path)
	if name := filepath.Base(path); err != nil || name != "dart" && name != "dartvm" {
		return false
	}
	_, err = os.Stat(filepath.Join(filepath.Dir(path), "snapshots", "kernel-service.dart.snapshot"))
	return err == nil
}

// runsProgram is false for the SDK's tools, and if the user has decided about the map.
func runsProgram(args []string) bool {
	runs := false
	for _, arg := range args {
		switch {
		case strings.Contains(strings.ReplaceAll(arg, "_", "-"), mapFlag[2:]):
			return false
		case strings.HasPrefix(arg, "-"):
		case arg == "run" && !runs:
			runs = true
		default:
			return runs || strings.ContainsAny(arg, "./")
		}
	}
	return runs
}
