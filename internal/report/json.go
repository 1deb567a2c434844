package report

import (
	"encoding/json"
	"io"

	"github.com/unspool/unspool/profile"
)

// The field names are an interface; docs/commands.md lists them.
type (
	jsonReport struct {
		Command        []string          `json:"command"`
		Event          string            `json:"event"`
		Sampler        string            `json:"sampler"`
		Unit           profile.Unit      `json:"unit"`
		Kernel         bool              `json:"kernel"`
		Seconds        float64           `json:"seconds"`
		Finished       bool              `json:"finished"`
		Samples        uint64            `json:"samples"`
		Weight         uint64            `json:"weight"`
		Lost           uint64            `json:"lost"`
		Complete       uint64            `json:"complete"`
		CompleteWeight uint64            `json:"complete_weight"`
		Guessed        uint64            `json:"guessed"`
		Incomplete     map[string]uint64 `json:"incomplete"`
		Notes          []string          `json:"notes"`
		Functions      []jsonFunction    `json:"functions,omitzero"`
		Tree           []jsonFunction    `json:"tree,omitzero"`
	}
	jsonFunction struct {
		Function    string            `json:"function"`
		Module      string            `json:"module"`
		File        string            `json:"file"`
		Line        int               `json:"line"`
		Inlined     bool              `json:"inlined"`
		Self        uint64            `json:"self"`
		Total       uint64            `json:"total"`
		SelfWeight  uint64            `json:"self_weight"`
		TotalWeight uint64            `json:"total_weight"`
		Tiers       map[string]uint64 `json:"tiers,omitempty"`
		Children    []jsonFunction    `json:"children,omitempty"`
	}
)

func (r *Report) jsonHeading() jsonReport {
	p := r.profile
	heading := jsonReport{
		Command: p.Command, Event: p.Event, Unit: p.Unit, Kernel: p.Kernel, Seconds: p.Duration.Seconds(), Finished: p.Unfinished == nil,
		Samples: r.total.Samples, Weight: r.total.Weight, Lost: p.Lost, Complete: r.complete.Samples, Guessed: r.guessed().Samples,
		Sampler: p.Sampler, CompleteWeight: r.complete.Weight,
		Incomplete: map[string]uint64{}, Notes: append([]string{}, p.Notes...),
	}
	for _, e := range r.endings() {
		heading.Incomplete[e.stop.String()] = e.Samples
	}
	return heading
}

func (r *Report) jsonFunction(c profile.FunctionCost, name string) jsonFunction {
	f := &r.profile.Functions[c.Function]
	return jsonFunction{name, r.module(c.Function), f.File, f.Line, c.Inlined, c.Self.Samples, c.Total.Samples, c.Self.Weight, c.Total.Weight, nil, nil}
}

func encode(w io.Writer, report any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

// TableJSON is Heading, Table and Quality as one JSON object.
func (r *Report) TableJSON(w io.Writer, costs []profile.FunctionCost) error {
	report := r.jsonHeading()
	report.Functions = []jsonFunction{}
	tiers := r.tiers()
	for _, c := range costs {
		f := r.jsonFunction(c, r.profile.Functions[c.Function].Name())
		f.Tiers = map[string]uint64{}
		for _, t := range tiers[c.Function] {
			f.Tiers[t.name] = t.Samples
		}
		report.Functions = append(report.Functions, f)
	}
	return encode(w, report)
}

// TreeJSON is Heading, Tree and Quality as one JSON object.
func (r *Report) TreeJSON(w io.Writer, tree *profile.CallTree, minPercent float64) error {
	nameOf := r.profile.Names()
	var children func(parent profile.NodeID) []jsonFunction
	children = func(parent profile.NodeID) []jsonFunction {
		list := []jsonFunction{}
		for _, id := range r.children(tree, parent, minPercent) {
			node := &tree.Nodes[id]
			name := nameOf[node.Function]
			if node.Function == 0 {
				name = Incomplete(node.Stop)
			}
			child := r.jsonFunction(profile.FunctionCost{Function: node.Function, Self: node.Self, Total: node.Total, Inlined: node.Inlined}, name)
			child.Children = children(id)
			list = append(list, child)
		}
		return list
	}
	report := r.jsonHeading()
	report.Tree = children(0)
	return encode(w, report)
}
