// Package known lists the runtime plug-ins.
package known

import (
	"github.com/unspool/unspool/image"
	"github.com/unspool/unspool/internal/vm"
	"github.com/unspool/unspool/internal/vm/dart"
	"github.com/unspool/unspool/internal/vm/golang"
	"github.com/unspool/unspool/internal/vm/mono"
	"github.com/unspool/unspool/internal/vm/v8"
)

var plugins = []*vm.Plugin{&dart.Snapshot, &dart.VM, &golang.Plugin, &v8.Plugin, &mono.Plugin, &mono.AOTPlugin}

// Plugin returns the plug-in for the runtime in a binary, or nil.
func Plugin(im *image.Image) *vm.Plugin {
	if im == nil || im.Arch() == nil {
		return nil
	}
	for _, p := range plugins {
		if p.Recognise(im) {
			return p
		}
	}
	return nil
}
