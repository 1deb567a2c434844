package profile_test

import (
	"fmt"
	"log"

	"github.com/unspool/unspool/profile"
)

func Example() {
	p, err := profile.Open("testdata/format1.unspool")
	if err != nil {
		log.Fatal(err)
	}
	tree := p.CallTree(p.Tally(profile.Filter{Threads: []string{"worker"}}))
	for _, cost := range tree.Functions()[:2] {
		fmt.Println(p.Functions[cost.Function].Name(), cost.Self.Samples, cost.Total.Samples)
	}
	// Output:
	// f4 10 25
	// f0 10 11
}
