package mapped

// A Scan serves a reader that goes through a mapped file once. On another
// goroutine, it maps the pages ahead of the reader and drops those far behind it,
// which spares the reader its page faults and keeps the process small.
type Scan struct {
	reached chan int
	done    chan struct{}
	next    int
}

const scanStep, scanAhead, scanBehind = 2 << 20, 8 << 20, 24 << 20

// NewScan starts a Scan of the result of File.
func NewScan(data []byte) *Scan {
	s := &Scan{reached: make(chan int, 1), done: make(chan struct{})}
	go func() {
		defer close(s.done)
		mapped, dropped := 0, 0
		for at := range s.reached {
			for mapped = max(mapped, at); mapped < min(at+scanAhead, len(data)); mapped += scanStep {
				populate(data[mapped:min(mapped+scanStep, len(data))])
			}
			if behind := at - scanBehind; behind > dropped {
				release(data[dropped:behind])
				dropped = behind
			}
		}
	}()
	return s
}

// Reached says how far the reader is. Earlier pages can still be read.
func (s *Scan) Reached(at int) {
	if at >= s.next {
		select {
		case s.reached <- at &^ (scanStep - 1):
			s.next = at + scanStep
		default:
		}
	}
}

// Close must come before Free.
func (s *Scan) Close() {
	close(s.reached)
	<-s.done
}
