// Package space knows what code an address space holds, as it changes. Events
// are applied in order of time, so a Space is always the one that the current
// sample saw.
package space

import (
	"iter"
	"slices"
	"sort"
	"time"

	"github.com/unspool/unspool/unwind"
)

// A Mapping is a range of executable memory. T is what it holds.
type Mapping[T any] struct {
	Start, End uint64
	// Offset is the position of Start in the mapped file.
	Offset uint64
	Since  time.Duration
	Code   T
}

// A Space is the executable memory of one process.
type Space[T any] struct {
	mappings []*Mapping[T] // in order, without overlaps
	epoch    unwind.Epoch
}

// New returns an empty Space.
func New[T any]() *Space[T] { return &Space[T]{epoch: unwind.NewEpoch()} }

// Epoch changes whenever code is replaced.
func (s *Space[T]) Epoch() unwind.Epoch { return s.epoch }

// Fork returns the Space of a child that was created at a time.
func (s *Space[T]) Fork(at time.Duration) *Space[T] {
	child := New[T]()
	copies := make([]Mapping[T], len(s.mappings))
	child.mappings = make([]*Mapping[T], len(s.mappings))
	for i, m := range s.mappings {
		copies[i], child.mappings[i] = *m, &copies[i]
		copies[i].Since = at
	}
	return child
}

// All yields the mappings in order.
func (s *Space[T]) All() iter.Seq[*Mapping[T]] { return slices.Values(s.mappings) }

// firstEndingAfter returns the position of the first mapping that ends above addr.
func (s *Space[T]) firstEndingAfter(addr uint64) int {
	return sort.Search(len(s.mappings), func(i int) bool { return s.mappings[i].End > addr })
}

// Find returns the mapping that holds addr, or nil.
func (s *Space[T]) Find(addr uint64) *Mapping[T] {
	if i := s.firstEndingAfter(addr); i < len(s.mappings) && s.mappings[i].Start <= addr {
		return s.mappings[i]
	}
	return nil
}

// Map adds a mapping, and returns those whose life it ends. What is left of one
// that it only partly covers lives on as a new Mapping.
func (s *Space[T]) Map(m Mapping[T]) (ended []*Mapping[T]) {
	if m.End <= m.Start {
		return nil
	}
	first := s.firstEndingAfter(m.Start)
	end := first
	for end < len(s.mappings) && s.mappings[end].Start < m.End {
		end++
	}
	ended = slices.Clone(s.mappings[first:end])
	replacement := []*Mapping[T]{&m}
	if len(ended) > 0 {
		s.epoch = unwind.NewEpoch()
		if old := ended[0]; old.Start < m.Start {
			replacement = slices.Insert(replacement, 0, &Mapping[T]{old.Start, m.Start, old.Offset, m.Since, old.Code})
		}
		if old := ended[len(ended)-1]; old.End > m.End {
			replacement = append(replacement, &Mapping[T]{m.End, old.End, old.Offset + m.End - old.Start, m.Since, old.Code})
		}
	}
	s.mappings = slices.Replace(s.mappings, first, end, replacement...)
	return ended
}
