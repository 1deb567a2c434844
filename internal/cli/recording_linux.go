package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/internal/outfile"
	"github.com/unspool/unspool/internal/record"
	"github.com/unspool/unspool/internal/report"
	"github.com/unspool/unspool/internal/sampler"
	"github.com/unspool/unspool/internal/source"
	"github.com/unspool/unspool/profile"
)

type recording struct {
	*recordOptions
	target  *target
	sampler *sampler.Sampler
	host    *live.Host
	front   *front
	hurry   func()
}

func (r *recording) record(file *outfile.File) error {
	header := r.sampler.Header
	if header.Start = time.Now(); r.target.cmd != nil {
		header.Command = r.target.cmd.Args
	}
	writer, err := profile.NewWriter(file, header)
	if err != nil {
		return err
	}
	if r.sampler.Reason != "" {
		writer.AddNote("the " + header.Sampler + " sampler was chosen, as " + r.sampler.Reason)
	}
	if err := r.target.start(r.sampler, r.hurry); err != nil {
		return err
	}
	if err := file.KeepOld(); err != nil {
		return err
	}
	if err := file.Commit(); err != nil {
		return err
	}
	if r.duration > 0 {
		defer time.AfterFunc(r.duration, r.sampler.Stop).Stop()
	} else if r.target.cmd == nil {
		warn("recording with the " + header.Sampler + " sampler; interrupt to end")
	}

	pipeline := record.New(writer, record.Options{Arch: r.sampler.Arch, Host: r.sampler.Host(r.host), Captor: r.sampler, Failed: r.sampler.Stop})
	status := startStatusLine(&pipeline.Counters)
	runErr := r.runSampler(pipeline)
	duration := time.Since(header.Start)
	writer.SetSampler(r.sampler.Name())
	status.naming.Store(true)
	p, tallies, err := pipeline.Finish(duration)
	status.end()
	if err := cmp.Or(err, runErr); err != nil {
		return fmt.Errorf("%w; the profile ends there", err)
	}
	r.summarize(report.New(p, tallies), file.Size())
	return nil
}

// runSampler ends this process if the front is killed, as soon as that is safe.
func (r *recording) runSampler(sink source.Sink) error {
	var killed atomic.Bool
	ran := make(chan struct{})
	go func() {
		r.front.awaitEnd()
		killed.Store(true)
		r.sampler.Stop()
		<-ran
		r.sampler.Close()
		os.Exit(1)
	}()
	err := r.sampler.Run(sink)
	if close(ran); killed.Load() {
		select {}
	}
	return err
}

func (o *recordOptions) summarize(r *report.Report, size int64) {
	const hottest, usualWidth = 10, 120
	r.Width = cmp.Or(terminalWidth(os.Stderr), usualWidth)
	var out bytes.Buffer
	out.WriteString("\nunspool: ")
	if r.Heading(&out); r.Empty() {
		out.WriteString("Too little ran to be sampled; give it more work, raise -F, or see where it waits with --wall.\n")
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
