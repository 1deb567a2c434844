package testprog

import (
	"regexp"
	"strconv"
	"strings"
)

// Monos are the paths of Debian's build and of conda-forge's, by version.
func Monos() map[string]string {
	return map[string]string{"6.8": "/usr/bin/mono", "6.12": Package("mono612", "bin", "mono")}
}

// BuildMono compiles some of the programs for Mono, and their C side with a compiler.
func BuildMono(compiler string, programs ...string) string {
	return "for p in " + strings.Join(programs, " ") + "; do mcs -unsafe mono/$p.cs -out:$p.exe; done;" +
		compiler + " -O2 -shared -fPIC mono/native.c -o native.so;"
}

// A MonoShape is one of known.cs.
type MonoShape Shape

const toMonoMiddle = "drive;Outer;Middle;"

// The shapes. Their chains leave out the class Known.Program.
var (
	MonoLeaf    = MonoShape{"leaf", toMonoMiddle + "Leaf"}
	MonoSorting = MonoShape{"qsort", toMonoMiddle + "SortNumbers;(wrapper managed-to-native) qsort;@*qsort*;(wrapper native-to-managed) Compare;Compare;Leaf"}
	MonoC       = MonoShape{"c", toMonoMiddle + "CallsC;(wrapper managed-to-native) frameless;@frameless"}
	MonoLost    = MonoShape{"lost", toMonoMiddle + "CallsLost;(wrapper managed-to-native) lost;@lost_loop"}
	MonoLibrary = MonoShape{"library", toMonoMiddle + "Parses;System.Int32:Parse;System.Number:ParseInt32"}
	MonoGeneric = MonoShape{"generic", toMonoMiddle + "Known.Box`1/Inner:Hold;Leaf"}
	MonoThrow   = MonoShape{"throw", toMonoMiddle + "Catches;Throws;(trampoline) throw_exception"}
)

// monoHelper is a frame of Mono's own, which a chain need not list.
var monoHelper = regexp.MustCompile(`(;(?:\(trampoline\)|(?:\(wrapper [^)]*\) )?(?:System|Mono)\.)[^;]*)_\[j\]`)

// Score is that of a Shape.
func (s MonoShape) Score(stacks Stacks) ChainScore {
	plain := Stacks{}
	for stack, count := range stacks {
		stack = strings.NewReplacer("Known.Program:Drive", "drive", "Known.Program:", "").Replace(stack)
		plain[monoHelper.ReplaceAllString(stack, "$1")] += count
	}
	return Shape(s).Score(plain)
}

var dynamicMethod = regexp.MustCompile(`:calle[re]_(\d+)_\[j\]`)

// ScoreMonoChurn is ScoreChurn for the shape churn.
func ScoreMonoChurn(stacks Stacks) (named, unknown int, wrong Stacks) {
	wrong = Stacks{}
	for stack, count := range stacks.WithoutKernel() {
		matches := dynamicMethod.FindAllStringSubmatch(stack, -1)
		if unnamed.MatchString(stack) {
			unknown += count
			continue
		} else if matches != nil {
			named += count
		}
		for i, m := range matches {
			n, _ := strconv.Atoi(m[1])
			if m[1] != matches[0][1] || i > 1 || m[0][6] != "re"[i] || strings.Count(stack, ":Via_[j]") != 1+n%16 {
				wrong[stack] = count
			}
		}
	}
	return named, unknown, wrong
}
