package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/internal/outfile"
	"github.com/unspool/unspool/internal/record"
	"github.com/unspool/unspool/internal/report"
	"github.com/unspool/unspool/internal/source/perf"
	"github.com/unspool/unspool/profile"
)

func (o *recordOptions) run(command []string) error {
	target, err := newTarget(command)
	if err != nil {
		return err
	}
	downloads, endDownloads := context.WithCancel(context.Background())
	defer endDownloads()
	binaries, err := live.NewBinaries(&image.Loader{DebugDirs: o.debugDirs, Context: downloads})
	if err != nil {
		return err
	}
	defer binaries.Close()
	sampler, err := perf.Open(o.event, o.rate)
	if err != nil {
		return err
	}
	defer sampler.Close()
	file, err := outfile.Create(o.output)
	if err != nil {
		return err
	}

	err = o.record(target, sampler, binaries, file, endDownloads)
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

func (o *recordOptions) record(target *target, sampler *perf.Sampler, binaries *live.Binaries, file *outfile.File, endDownloads func()) error {
	start := time.Now()
	writer, err := profile.NewWriter(file, profile.Header{
		Command: target.cmd.Args, Start: start, Arch: sampler.Arch.Name,
		Event: sampler.Event.Name, Unit: sampler.Event.Unit, Rate: o.rate, Kernel: sampler.Kernel,
	})
	if err != nil {
		return err
	}
	if err := target.start(sampler, endDownloads); err != nil {
		return err
	}
	if err := file.KeepOld(); err != nil {
		return err
	}
	if err := file.Commit(); err != nil {
		return err
	}

	pipeline := record.New(sampler.Arch, writer, binaries, sampler.Stop)
	status := startStatusLine(&pipeline.Counters)
	runErr := sampler.Run(pipeline)
	duration := time.Since(start)
	status.naming.Store(true)
	p, tallies, err := pipeline.Finish(duration)
	status.end()
	if err := cmp.Or(err, runErr); err != nil {
		return fmt.Errorf("%w; the profile ends there", err)
	}
	o.summarize(report.New(p, tallies), file.Size())
	return nil
}

func (o *recordOptions) summarize(r *report.Report, size int64) {
	const hottest, usualWidth = 10, 120
	r.Width = cmp.Or(terminalWidth(os.Stderr), usualWidth)
	var out bytes.Buffer
	out.WriteString("\nunspool: ")
	if r.Heading(&out); r.Empty() {
		out.WriteString("The command did too little to be sampled; give it more work, or raise -F.\n")
	} else {
		out.WriteString("\n")
		costs := r.Functions(false, hottest)
		for costs[len(costs)-1].Self.Samples == 0 && len(costs) > 1 {
			costs = costs[:len(costs)-1]
		}
		r.Table(&out, costs)
	}
	r.Quality(&out)
	path, argument := names.Printable(o.output), ""
	if o.output != defaultProfile {
		argument = " " + path
	}
	fmt.Fprintf(&out, "\nSaved %s (%d KB). For the call tree: unspool report%s --tree\n", path, (size+999)/1000, argument)
	_, _ = out.WriteTo(os.Stderr)
}
