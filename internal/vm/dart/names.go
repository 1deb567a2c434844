package dart

import (
	"regexp"
	"strings"

	"github.com/unspool/unspool/internal/vm"
)

// The map joins a library, which may have no name, a class or "::", and a function with
// "_". Names hold that too, so the class is told by its capital.
var (
	qualified  = regexp.MustCompile(`^(?:([a-z_][a-z0-9_.]*?[a-z0-9]|[a-z])_)??(::|_*[A-Z][^_ &]*(?:&_*[^_ &]+)*)_(.+)$`)
	privateKey = regexp.MustCompile(`@\d+`)
)

const optimizedTier = "optimized"

// ParseName implements vm.Dialect.
func (*runtime) ParseName(name string) (vm.Function, string) { return parseName(name) }

// RunsEarly implements vm.Dialect. The optimizer's thread installs code first.
func (*runtime) RunsEarly(name []byte) bool { return len(name) > 0 && name[0] == '*' }

// parseName spells a name as a snapshot would, as far as it can.
func parseName(name string) (f vm.Function, tier string) {
	name, optimized := strings.CutPrefix(privateKey.ReplaceAllString(name, ""), "*")
	parts := qualified.FindStringSubmatch(name)
	if f.Name = name; parts != nil && parts[2] != "TypeTestingStub" {
		f.Name, f.File, tier = parts[3], parts[1], "unoptimized"
		if parts[2] != "::" {
			f.Name = parts[2] + "." + f.Name
		}
		f.Name = strings.NewReplacer("_<anonymous", ".<anonymous", "_#ffi", ".#ffi").Replace(f.Name)
	}
	if optimized {
		tier = optimizedTier
	}
	return f, tier
}
