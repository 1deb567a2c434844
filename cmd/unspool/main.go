// Command unspool is a sampling profiler that finds true call stacks.
package main

import (
	"os"

	"github.com/unspool/unspool/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
