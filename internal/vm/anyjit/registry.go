package anyjit

import (
	"fmt"
	"slices"
	"time"

	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/format/elffile"
	"github.com/unspool/unspool/internal/wire"
)

// A registry is the GDB JIT interface: lists of ELF objects in the process's memory.
// A debugger hears of each change from a breakpoint. Here the lists are compared from
// look to look, and an object is dated by when it was seen.
type registry struct {
	*process
	history
	// descriptors are the lists' heads. Each library of a process can have one.
	descriptors []uint64
	// listed are the objects of the last poll, by identity.
	listed map[uint64]*registered
	// objects are by an entry's ref.
	objects []*registered
	// kept counts the bytes of the objects that no sample has needed yet.
	kept     int
	nextPoll time.Duration
	// gap is the time between the last two polls.
	gap time.Duration
	// reuses is set once an address has had two objects. Others may then have come
	// and gone between polls.
	reuses     bool
	wasDamaged bool
	// removed are the objects that have left, in order, until they are retired.
	removed []*registered
}

type registered struct {
	addr, size uint64
	identity   uint64
	// first and end are its entries.
	first, end int
	// data is nil if it must be read again.
	data   []byte
	object *object
	failed bool
	// left is when it was seen to be gone.
	left time.Duration
}

// The bounds on what is read from a process.
const (
	maxObjects    = 1 << 18
	maxObjectSize = 256 << 20
	maxKept       = 32 << 20
	// maxPolled bounds the bytes of new objects in one poll.
	maxPolled = 1 << 30
)

// search finds the descriptors of a process that can be read.
func (r *registry) search() {
	if r.descriptors = r.descriptors[:0]; !r.following && !r.stopped {
		return
	}
	for m := range r.Mappings() {
		if m.Image == nil {
			continue
		}
		if addr, ok := m.Image.Variable("__jit_debug_descriptor"); ok {
			if bias, ok := m.Bias(); ok {
				r.descriptors = append(r.descriptors, uint64(addr)+bias)
			}
		}
	}
}

func (r *registry) poll() bool {
	if len(r.descriptors) == 0 || r.looked < r.nextPoll && !r.held {
		return false
	}
	// This keeps the reading of long lists to about a twentieth of a CPU.
	const free, pauseForEach = 100, 100 * time.Microsecond
	listed, whole := r.list()
	r.nextPoll = r.looked + time.Duration(len(listed)-free)*pauseForEach
	if listed == nil {
		return false
	}
	from := len(r.entries)
	for identity, o := range r.listed {
		if listed[identity] == nil && whole {
			r.remove(o)
		} else {
			listed[identity] = o
		}
	}
	var copied uint64
	for identity, o := range listed {
		if r.listed[identity] != nil {
			continue
		}
		if copied += min(o.size, maxObjectSize); copied > maxPolled || !r.register(o) {
			delete(listed, identity)
		}
	}
	// A list that is being changed can look damaged once.
	if !whole && (r.stopped || r.wasDamaged) {
		r.Note("the list of the GDB JIT interface is damaged or too long, so some generated code may have no names")
	}
	r.wasDamaged = !whole
	r.retire()
	r.listed, r.gap = listed, r.looked-r.polled
	r.date(from, r.process, false)
	return len(r.entries) > from
}

// words reads a struct. Its Reader has failed if that cannot be done.
func (r *registry) words(addr uint64, size int) wire.Reader {
	data := make([]byte, size)
	return wire.At(data[:r.Read(addr, data)], 0, r.Arch().BigEndian)
}

// list returns nil if the process is gone. It reports whether it came to the end of each list.
func (r *registry) list() (listed map[uint64]*registered, whole bool) {
	word, whole := r.Arch().WordSize, true
	sizeAt := (3*word + 7) &^ 7
	for _, addr := range r.descriptors {
		// A descriptor is a version, the last action and its entry, and the first entry.
		descriptor := r.words(addr, 8+2*word)
		version, _, _, next := descriptor.U32(), descriptor.U32(), descriptor.Uint(word), descriptor.Uint(word)
		if descriptor.Failed() {
			continue
		}
		if listed == nil {
			listed = map[uint64]*registered{}
		}
		if version != 1 && next != 0 {
			r.Note(fmt.Sprintf("version %d of the GDB JIT interface is not known, so its code has no names", version))
			continue
		}
		// An entry is the next one, the one before, and the address and size of its object.
		for seen := map[uint64]bool{}; next != 0; {
			e := r.words(next, sizeAt+8)
			if seen[next] || len(seen) == maxObjects || e.Len() < sizeAt+8 {
				whole = false
				break
			}
			seen[next] = true
			o := new(registered)
			next, _, o.addr = e.Uint(word), e.Uint(word), e.Uint(word)
			e.Pos = sizeAt
			o.size = e.U64()
			o.identity = r.fingerprint(o)
			listed[o.identity] = o
		}
	}
	return listed, whole
}

// fingerprint tells an object from the next one that malloc puts in its place. The
// addresses and names of a large one are near its ends.
func (r *registry) fingerprint(o *registered) uint64 {
	const end = 4096
	var ends [2 * end]byte
	n := r.Read(o.addr, ends[:min(o.size, 2*end)])
	if o.size > 2*end {
		r.Read(o.addr+o.size-end, ends[end:])
	}
	return identify(o.addr, o.size, ends[:n])
}

// copy returns nil if the object is no longer there.
func (r *registry) copy(o *registered) []byte {
	if data := r.read(o.addr, o.addr+o.size, maxObjectSize); r.fingerprint(o) == o.identity {
		return data
	}
	return nil
}

// register reports false for an object that should be tried again.
func (r *registry) register(o *registered) bool {
	if o.size > maxObjectSize {
		r.Note("an object of the GDB JIT interface is too large to read, so its code has no names")
		return true
	}
	data := r.copy(o)
	file, err := elffile.New("an object of the GDB JIT interface", data)
	if err != nil {
		if data != nil {
			r.Note(fmt.Sprintf("%v; its code has no names", err))
		}
		return data != nil || r.stopped
	}
	if r.kept+len(data) <= maxKept {
		o.data, r.kept = data, r.kept+len(data)
	}
	o.first = len(r.entries)
	for _, s := range file.CodeSections() {
		old := r.newest(s.Addr)
		r.reuses = r.reuses || old != nil
		r.add(entry{start: s.Addr, end: s.Addr + s.Size, identity: o.identity, ref: int64(len(r.objects))})
	}
	o.end, r.objects = len(r.entries), append(r.objects, o)
	return true
}

func (r *registry) remove(o *registered) {
	for _, e := range slices.Clone(r.entries[o.first:o.end]) {
		r.add(entry{start: e.start, end: e.end})
	}
	o.left, r.removed = r.looked, append(r.removed, o)
}

// retire frees the objects that left so long ago that no sample in them is still to come.
func (r *registry) retire() {
	const longestWait = 10 * time.Second
	for ; len(r.removed) > 0 && r.looked-r.removed[0].left > longestWait; r.removed = r.removed[1:] {
		r.release(r.removed[0])
	}
}

func (r *registry) release(o *registered) {
	if o.object != nil && o.object.image != nil {
		for _, problem := range o.object.image.Problems() {
			r.Note(problem.Error())
		}
		o.object.close()
	}
	r.kept, o.data, o.failed = r.kept-len(o.data), nil, true
}

func (r *registry) judge(s *sighting) verdict {
	f := r.find(s)
	r.reuses = r.reuses || f.mixed
	// An object that was listed before and after the samples was there all along, unless
	// there was time for it to leave and come back.
	const instant = 5 * time.Millisecond
	isCurrent := r.stopped && r.polled == r.looked && s.first >= r.looked
	enclosed := f.settled && (isCurrent || s.last <= r.polled && r.outlasts(&f, s) && (s.gap <= instant || s.gap < r.shortestStay(f.past)))
	v := verdict{contested: f.contested || f.entry != nil && r.reuses && !enclosed, late: r.polled != r.looked}
	if f.entry == nil || v.contested {
		return v
	}
	if o := r.object(r.objects[f.entry.ref]); o != nil {
		v.piece = o.piece(s.addr())
	}
	v.certain = enclosed && v.piece != nil && (isCurrent || s.gap <= instant)
	return v
}

// shortestStay returns the least time from one object at an address to the next, of the last few.
func (r *registry) shortestStay(p *past) time.Duration {
	const few = 16
	shortest, came := never, longAgo
	for _, i := range p.entries[max(0, len(p.entries)-few):] {
		if e := &r.entries[i]; e.identity != gone {
			shortest, came = min(shortest, e.by-came), e.by
		}
	}
	return shortest
}

// outlasts reports whether nothing came or left during a sighting.
func (r *registry) outlasts(f *finding, s *sighting) bool {
	for _, i := range slices.Backward(f.entries) {
		if e := &r.entries[i]; e.after < s.last {
			return e.by <= s.first
		}
	}
	return false
}

// object returns nil if it cannot be read.
func (r *registry) object(o *registered) *object {
	if o.object != nil || o.failed {
		return o.object
	}
	data := o.data
	if r.kept -= len(data); data == nil {
		data = r.copy(o)
	}
	im, err := image.FromObject(Module, data)
	if o.data, o.failed = nil, err != nil; !o.failed {
		o.object = newObject(im, 0, func(start, end uint64) []byte {
			if code := r.read(start, end, maxCode); r.listed[o.identity] == o && r.fingerprint(o) == o.identity {
				return code
			}
			return nil
		})
	}
	return o.object
}

func (r *registry) close() {
	for _, o := range r.objects {
		r.release(o)
	}
}
