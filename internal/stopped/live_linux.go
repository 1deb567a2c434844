package stopped

import (
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/live"
	"github.com/unspool/unspool/internal/source"
)

// A Live maps the code of a process on this machine.
type Live struct {
	pid     int
	code    *Code
	host    *live.Host
	modules map[string]*Module
}

// NewLive returns a Live that fills code. It maps nothing yet.
func NewLive(pid int, code *Code, debugDirs []string) (*Live, error) {
	host, err := live.NewHost(&image.Loader{DebugDirs: debugDirs})
	if err != nil {
		return nil, err
	}
	code.Origin = host.Origin(pid)
	return &Live{pid, code, host, map[string]*Module{}}, nil
}

// Close closes the host.
func (l *Live) Close() { l.host.Close() }

// Update maps what the process has now.
func (l *Live) Update() error {
	regions, err := live.Regions(l.pid)
	for _, r := range regions {
		if !r.Executable {
			continue
		}
		binary := l.host.Open(l.pid, &r.Mapping)
		key := binary.Path + "\x00" + binary.BuildID
		if l.modules[key] == nil {
			l.modules[key] = l.module(binary, r.Start)
		}
		l.code.Map(r.Start, r.End, r.Offset, l.modules[key])
	}
	return err
}

func (l *Live) module(binary *source.Binary, addr uint64) *Module {
	m := &Module{Path: binary.Path}
	if !binary.Anonymous {
		m.Open = func() (*image.Image, error) {
			if binary.Image == nil {
				if binary.Image, _ = l.host.CopyFromMemory(binary, l.pid, addr); binary.Image == nil {
					return nil, binary.Err
				}
			}
			return binary.Image, nil
		}
	}
	return m
}
