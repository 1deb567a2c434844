//go:build linux

package sampler

import (
	"time"

	"github.com/unspool/unspool/internal/capture"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/internal/source/bpf"
	"github.com/unspool/unspool/internal/source/perf"
)

// A kernelSource is the perf sampler, which with a copier is the bpf sampler.
type kernelSource struct {
	perf   *perf.Sampler
	copier *bpf.Copier
}

func (k *kernelSource) Run(sink source.Sink) error { return k.perf.Run(sink) }
func (k *kernelSource) Stop()                      { k.perf.Stop() }

func (k *kernelSource) Capture(pid int, recipe capture.Recipe) {
	if k.copier != nil {
		k.copier.Capture(pid, recipe)
		k.perf.LookWithin(perf.FirstLook)
	}
}

func (k *kernelSource) Hurry(within time.Duration) { k.perf.LookWithin(within) }

func (k *kernelSource) Close() {
	if k.perf.Close(); k.copier != nil {
		k.copier.Close()
	}
}
