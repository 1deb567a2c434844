package known

import (
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/internal/vm/anyjit"
)

// Protocols reads the ways in which any JIT can describe its code. It may return nil.
func Protocols(target vm.Target) vm.Protocol { return anyjit.New(target) }
