package cli

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/unspool/unspool/internal/record"
)

// A statusLine shows how a recording is going, if stderr is a terminal.
type statusLine struct {
	// naming is set when sampling is over.
	naming  atomic.Bool
	stop    chan struct{}
	stopped sync.WaitGroup
}

const eraseToEndOfLine = "\x1b[K"

func startStatusLine(counters *record.Counters) *statusLine {
	s := &statusLine{stop: make(chan struct{})}
	if terminalWidth(os.Stderr) > 0 && os.Getenv("TERM") != "dumb" {
		s.stopped.Go(func() { s.run(counters) })
	}
	return s
}

func (s *statusLine) run(counters *record.Counters) {
	start := time.Now()
	tick := time.NewTicker(500 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case <-s.stop:
			s.draw("")
			return
		case <-tick.C:
		}
		samples := counters.Samples.Load()
		text := fmt.Sprintf("unspool: %v, %d samples, %d%% complete, %d lost", time.Since(start).Round(time.Second),
			samples, 100*counters.Complete.Load()/max(1, samples), counters.Lost.Load())
		if s.naming.Load() {
			text = "unspool: reading debug information; interrupt to end downloads"
		}
		s.draw(text)
	}
}

// draw writes on the line below the cursor and puts the cursor back, so that
// the command's own output is neither overwritten nor mixed with the status.
func (s *statusLine) draw(text string) {
	const makeRoom, saveCursor, nextLine, restoreCursor = "\x1bD\x1bM", "\x1b7", "\x1bE", "\x1b8"
	if width := terminalWidth(os.Stderr); width > 0 && inForeground() {
		text = text[:min(len(text), width-1)]
		fmt.Fprint(os.Stderr, makeRoom+saveCursor+nextLine+text+eraseToEndOfLine+restoreCursor)
	}
}

func (s *statusLine) end() {
	close(s.stop)
	s.stopped.Wait()
}
