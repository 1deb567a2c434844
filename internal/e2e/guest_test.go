//go:build linux && amd64

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/unspool/unspool/internal/testprog"
)

// A guest is one of Debian's kernels under qemu-system.
type guest struct {
	testprog.Target
	machine, console string
	hasBPF           bool
}

var guests = []guest{
	{testprog.Targets[0], "qemu-system-x86_64 -cpu max -smp 2", "ttyS0", true},
	{testprog.Targets[1], "qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on", "ttyAMA0", true},
	{testprog.Targets[2], "qemu-system-arm -M virt -cpu cortex-a15", "ttyAMA0", false},
	{testprog.Targets[4], "qemu-system-mips64el -M malta -cpu MIPS64R2-generic -vga none", "ttyS0", false},
}

// guestInit runs each line of /steps. What that prints comes after its name, and
// then the stacks of any profile.
const guestInit = `#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; mount -t cgroup2 cgroup /sys/fs/cgroup
echo 'user:x:1000:1000::/work:/bin/sh' >/etc/passwd
chmod -R a+rwX /; cd /work
export PATH=/bin:/work
while read -r name step; do
  rm -f profile.unspool*
  echo "@@$name"; sh -c "$step" 2>&1 </dev/null
  echo "@@$name.folded"; [ -e profile.unspool ] && unspool export --format folded
done </steps
echo @@end
reboot -f
`

// boot returns the output of each step, by its name.
func (s scene) boot(g guest, steps map[string]string) map[string]string {
	s.t.Helper()
	var script strings.Builder
	for name, step := range steps {
		fmt.Fprintln(&script, name, step)
	}
	s.Write("steps", []byte(script.String()))
	s.Write("init", []byte(guestInit))
	packages := testprog.Package(g.Debian)
	libraries := filepath.Join("/usr", g.Triple, "lib")
	if g.Debian == "amd64" {
		libraries = "/usr/lib/" + g.Triple
	}
	console := s.Run(fmt.Sprintf(`mkdir -p root/{bin,lib,proc,sys,dev,etc,work}; ln -s lib root/lib64; mv init steps root; mv tour deep calls root/work
		cp %[1]s/bin/busybox root/bin; cp -L %[2]s/{libc.so.6,ld*.so.*} root/lib || cp -L %[2]s/libc.so.6 %[2]s64/ld.so.1 root/lib
		go=$PWD/root/bin; (cd '%[3]s'; CGO_ENABLED=0 GOARCH=%[4]s go build -o $go ./cmd/unspool)
		(cd root; find . | cpio --quiet -o -H newc -R 0:0) >initrd
		timeout -s KILL 240 %[5]s -m 1024 -nic none -display none -serial stdio -monitor none -no-reboot \
			-kernel %[1]s/boot/vmlinuz-* -initrd initrd -append 'console=%[6]s loglevel=1 panic=-1' </dev/null`,
		packages, libraries, testprog.Root(), g.goArch(), g.machine, g.console))
	sections := map[string]string{}
	for _, section := range strings.Split(strings.ReplaceAll(console, "\r", ""), "@@")[1:] {
		name, text, _ := strings.Cut(section, "\n")
		sections[name] = text
	}
	if _, ended := sections["end"]; !ended {
		s.t.Fatalf("the guest printed:\n%s", console)
	}
	return sections
}

func (g guest) goArch() string {
	if g.GOARCH == "" {
		return "arm"
	}
	return g.GOARCH
}

func TestOnDebiansKernels(t *testing.T) {
	if !testprog.Full() {
		t.Skip("scripts/test --full runs this")
	}
	for _, g := range guests {
		t.Run(g.Name, func(t *testing.T) {
			g.GOARCH = g.goArch()
			s := newScene(t, buildTourFor(g.Target, "")+g.GCC()+" -O2 -pthread deep.c -o deep;"+goBuild(crossGo(g.Target, 1), "-o calls ./gocgo"))
			const (
				record   = "unspool record -e cpu-clock -F 199 "
				stay     = "./tour 50 stay >/dev/null & sleep 1; "
				paranoid = "echo %d >/proc/sys/kernel/perf_event_paranoid; "
			)
			steps := map[string]string{
				"perf":     record + "--sampler perf ./tour 500",
				"ptrace":   "unspool record --sampler ptrace ./tour 500",
				"stack":    stay + "unspool stack $!; kill $!",
				"user":     fmt.Sprintf(paranoid, 2) + "su user -c '" + record + "./tour 500'",
				"all":      stay + record + "--all --duration 3s; kill $!",
				"all-user": fmt.Sprintf(paranoid, 2) + "su user -c 'unspool record --all'",
			}
			if g.hasBPF {
				steps["bpf"] = "unspool record -F 199 ./tour 500" // with cycles, where there is a counter
				steps["deep"] = record + "./deep many 300 thread"
				steps["go"] = record + "./calls 60"
			}
			if g.Debian == "amd64" {
				const yama = "echo 1 >/proc/sys/kernel/yama/ptrace_scope; "
				steps["paranoid"] = fmt.Sprintf(paranoid, 3) + yama + "su user -c 'unspool record ./tour 500'"
				steps["yama"] = fmt.Sprintf(paranoid, 2) + yama + "su user -c './deep many 100000 & sleep 1; " + record + "--duration 2s --pid $!; kill $!'"
			}
			out := s.boot(g, steps)
			stacksOf := func(step string, printed ...string) stacks {
				t.Helper()
				expectText(t, out[step], printed...)
				return s.parseFolded(out[step+".folded"]).withoutKernel()
			}

			stacksOf("perf", "perf sampler").expectTour()
			stacksOf("user", "user space only, perf").expectTour()
			stacksOf("ptrace", "ptrace sampler").expectTour()
			expectText(t, out["stack"], " outer at ", " main at ")
			stacksOf("all").expectChain("tour;*start;*;*;main;outer;middle_[i];inner")
			if all := s.parseFolded(out["all.folded"]); all.Count("tour;...;clock;...;*_[k]")+all.Count("*;...;*sys*_[k];...") == 0 {
				t.Errorf("no kernel frame is named:\n%v", all)
			}
			expectText(t, out["all-user"], "sampling the whole machine needs root")
			if g.hasBPF {
				stacksOf("bpf", "bpf sampler").expectTour()
				stacksOf("deep", "bpf sampler").expectChain("deep;*;*;run;descend×5000;busy")
				stacksOf("go").expect("...;c_inner;c_spin", "calls;"+testprog.InInnerC+";c_spin")
			}
			if g.Debian == "amd64" {
				stacksOf("paranoid", "ptrace sampler was chosen", "perf_event_paranoid is 3").expectTour()
				stacksOf("yama", "sudo sysctl kernel.yama.ptrace_scope=0").expectChain("deep;[incomplete: stack not captured];descend×*;busy")
			}
		})
	}
}
