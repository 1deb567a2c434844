package mono

import (
	"bytes"
	"iter"
	"sort"
)

// An entry is a MonoJitInfo.
type entry struct {
	addr, start, size uint64
	// owner is its MonoMethod or MonoTrampInfo. It is zero where code has been freed.
	owner, unwindIndex, flags uint64
	inRootDomain              bool
}

// A table is the chunks of a domain's entries, which are in the order of their ends.
type table struct {
	memory
	chunks record
	isRoot bool
}

func (r *runtime) tableOf(domain uint64) (table, bool) {
	addr := r.word(domain + domainTables[r.arch])
	header := r.record(addr, tableChunks)
	if header == nil || header.word(tableDomain) != domain {
		return table{}, false
	}
	return table{memory: r.memory, chunks: r.record(addr+tableChunks, header.uint32(tableCount)*word)}, true
}

// tables yields that of the root domain first.
func (r *runtime) tables() iter.Seq[table] {
	const mostDomains = 64
	return func(yield func(table) bool) {
		root := r.word(r.bias + r.rootDomain)
		t, ok := r.tableOf(root)
		if t.isRoot = true; !ok || !yield(t) {
			return
		}
		for _, list := range r.findDomainLists(root) {
			domains := r.record(r.word(list), mostDomains*word)
			for at := uint64(word); at < uint64(len(domains)); at += word {
				if t, ok := r.tableOf(domains.word(at)); ok && domains.word(at) != root && !yield(t) {
					return
				}
			}
		}
	}
}

// findDomainLists looks beside the root domain's variable for the list that starts with it.
func (r *runtime) findDomainLists(root uint64) []uint64 {
	const reach = 256
	if r.domainLists == nil {
		start := r.bias + r.rootDomain - reach
		near := r.record(start, 2*reach)
		for at := uint64(0); at < uint64(len(near)); at += word {
			if r.word(near.word(at)) == root {
				r.domainLists = append(r.domainLists, start+at)
			}
		}
	}
	return r.domainLists
}

func (m memory) entry(addr uint64) entry {
	e := m.record(addr, infoClauses)
	return entry{
		addr: addr, start: e.word(infoStart), size: e.uint32(infoSize),
		owner: e.word(infoOwner), unwindIndex: e.uint32(infoUnwind), flags: e.uint32(infoFlags),
	}
}

// above yields the first few entries that end above an address.
func (t table) above(addr uint64) iter.Seq[entry] {
	const mostChunks = 8
	return func(yield func(entry) bool) {
		count := len(t.chunks) / word
		chunkAt := func(i int) uint64 { return t.chunks.word(uint64(i) * word) }
		// The last chunk's end may not have been raised yet.
		first := sort.Search(count-1, func(i int) bool { return addr < t.word(chunkAt(i)+chunkEnd) })
		for i := first; i < min(count, first+mostChunks); i++ {
			chunk := t.record(chunkAt(i), chunkEntries+chunkCapacity*word)
			entryAt := func(n int) entry {
				e := t.entry(chunk.word(chunkEntries + uint64(n)*word))
				e.inRootDomain = t.isRoot
				return e
			}
			entries := int(min(chunk.uint32(chunkCount), chunkCapacity))
			for n := sort.Search(entries, func(n int) bool { e := entryAt(n); return addr < e.start+e.size }); n < entries; n++ {
				if !yield(entryAt(n)) {
					return
				}
			}
		}
	}
}

// lookUp returns the entry of the code that is at an address now.
func (r *runtime) lookUp(addr uint64) (entry, bool) {
	for t := range r.tables() {
		for e := range t.above(addr) {
			if e.owner != 0 && addr-e.start < e.size {
				return e, true
			} else if e.owner != 0 {
				break
			}
		}
	}
	return entry{}, false
}

// largestOperations is the size of the buffer in which Mono encodes them.
const largestOperations = 4096

// operations returns an entry's unwind operations, or nil.
func (r *runtime) operations(e entry) []byte {
	switch {
	case e.flags&isTrampoline != 0:
		t := r.record(e.owner, trampolineOpsLength+4)
		return r.record(t.word(trampolineOps), min(t.uint32(trampolineOpsLength), largestOperations))
	case e.flags&hasOwnUnwind != 0 || !r.findUnwindTable():
		return nil
	}
	return r.cachedOperations(r.word(r.unwindTable), e.unwindIndex)
}

func (m memory) cachedOperations(table, index uint64) []byte {
	addr := m.word(table + index*word)
	if length := m.record(addr, 4).uint32(0); length > 0 && length <= largestOperations {
		return m.record(addr+4, length)
	}
	return nil
}

// findUnwindTable searches .bss for a variable that no symbol names. A trampoline has both
// an index into that table and its own copy of what is there, which identifies it.
func (r *runtime) findUnwindTable() bool {
	const mostSearches = 4
	if r.unwindTable != 0 || r.searches >= mostSearches {
		return r.unwindTable != 0
	}
	if index, operations := r.witness(); operations != nil {
		bss := r.record(r.bias+r.bssStart, r.bssEnd-r.bssStart)
		for at := uint64(0); at < uint64(len(bss)); at += word {
			if bytes.Equal(r.cachedOperations(bss.word(at), index), operations) {
				r.unwindTable = r.bias + r.bssStart + at
				return true
			}
		}
	}
	r.searches++
	r.target.Note("Mono's unwind tables were not found, so some of its methods are walked by their instructions")
	return false
}

// witness returns those of a trampoline whose operations are too long to be matched by chance.
func (r *runtime) witness() (index uint64, operations []byte) {
	const long, mostEntries = 8, 1 << 18
	seen := 0
	for t := range r.tables() {
		for i := 0; i < len(t.chunks) && seen < mostEntries; i += word {
			for e := range (table{memory: r.memory, chunks: t.chunks[i : i+word]}).above(0) {
				if seen++; e.flags&isTrampoline == 0 {
					continue
				}
				if operations := r.operations(e); len(operations) >= long {
					return e.unwindIndex, operations
				}
			}
			seen++
		}
	}
	return 0, nil
}

// epilogue returns where an entry's starts, as an offset, or zero.
func (r *runtime) epilogue(e entry) uint64 {
	if e.flags&hasEpiloguePart == 0 {
		return 0
	}
	at := e.addr + infoClauses + e.flags&clauseCountMask*clauseSize
	if e.flags&hasGenericPart != 0 {
		at += genericPartSize
	}
	if e.flags&hasHolesPart != 0 { // a count of 16 bits, and then the holes
		at += 4 + r.record(at, 4).uint32(0)&0xffff*8
	}
	return e.size - min(e.size, r.record(at+epiloguePartLength, 4).uint32(0))
}
