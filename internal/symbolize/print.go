package symbolize

import (
	"bytes"
	"encoding/json"
	"hash/maphash"
	"strconv"
	"sync"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/names"
	"github.com/unspool/unspool/profile"
)

// A Format says how answers are printed.
type Format struct {
	JSON    bool
	Mangled bool
}

// A printer formats answers on one goroutine.
type printer struct {
	image     *image.Image
	format    Format
	spellings *spellings
	frames    []image.Frame
	text      []byte
}

// print returns text that is valid until the next call.
func (p *printer) print(addrs []image.Addr) []byte {
	p.text = p.text[:0]
	for _, addr := range addrs {
		p.frames = p.image.Frames(p.frames[:0], addr)
		if last := len(p.frames) - 1; last >= 0 && p.frames[last].Function == "" {
			if symbol, ok := p.image.Symbol(addr); ok {
				p.frames[last].Function = profile.Unnamed(p.image.Path(), uint64(symbol.Start))
			}
		}
		if p.format.JSON {
			p.printJSON(addr)
		} else {
			p.printText(addr)
		}
	}
	return p.text
}

func (p *printer) add(parts ...string) {
	for _, part := range parts {
		p.text = append(p.text, part...)
	}
}

func (p *printer) printJSON(addr image.Addr) {
	p.add(`{"address":"0x`)
	p.text = strconv.AppendUint(p.text, uint64(addr), 16)
	p.add(`","frames":[`)
	for i := range p.frames {
		f := &p.frames[i]
		if i > 0 {
			p.add(",")
		}
		p.add(`{"function":`, p.spellings.of(f.Function), `,"file":`, p.spellings.of(f.File), `,"line":`)
		p.text = append(strconv.AppendInt(p.text, int64(f.Line), 10), '}')
	}
	p.add("]}\n")
}

func (p *printer) printText(addr image.Addr) {
	p.add("0x")
	p.text = strconv.AppendUint(p.text, uint64(addr), 16)
	if len(p.frames) == 0 {
		p.add(" ??\n")
	}
	for i := range p.frames {
		f := &p.frames[i]
		if i > 0 {
			p.add("  inlined into")
		}
		if p.add(" ", p.spellings.of(f.Function)); f.Function == "" {
			p.add("??")
		}
		if f.File != "" {
			p.add(" at ", p.spellings.of(f.File))
		}
		if f.Line != 0 {
			p.text = strconv.AppendInt(append(p.text, ':'), int64(f.Line), 10)
		}
		p.add("\n")
	}
}

// spellings remembers how each name is printed, as demangling one takes far
// longer than finding it.
type spellings struct {
	format Format
	seed   maphash.Seed
	shards [64]struct {
		sync.Mutex
		known map[string]string
	}
}

func newSpellings(format Format) *spellings {
	s := &spellings{format: format, seed: maphash.MakeSeed()}
	for i := range s.shards {
		s.shards[i].known = map[string]string{}
	}
	return s
}

func (s *spellings) of(name string) string {
	shard := &s.shards[maphash.String(s.seed, name)%uint64(len(s.shards))]
	shard.Lock()
	spelling, known := shard.known[name]
	shard.Unlock()
	if !known {
		spelling = s.spell(name)
		shard.Lock()
		shard.known[name] = spelling
		shard.Unlock()
	}
	return spelling
}

func (s *spellings) spell(name string) string {
	if !s.format.Mangled {
		name = names.Demangle(name)
	}
	if !s.format.JSON {
		return names.Printable(name)
	}
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(name) // a string always encodes
	return string(bytes.TrimSpace(quoted.Bytes()))
}
