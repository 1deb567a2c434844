package dart

import (
	"strings"
	"testing"
)

func TestNamesOfThePerfMap(t *testing.T) {
	for name, want := range map[string][3]string{
		"*::_leaf":                              {"leaf", "", "optimized"},
		"::_snake_case":                         {"snake_case", "", "unoptimized"},
		"dart.async_::__nullDoneHandler@504845": {"_nullDoneHandler", "dart.async", "unoptimized"},
		"vmservice_io_::_main":                  {"main", "vmservice_io", "unoptimized"},
		"*dart.core__Uri@015__normalize@015":    {"_Uri._normalize", "dart.core", "optimized"},
		"Second_run_<anonymous closure>":        {"Second.run.<anonymous closure>", "", "unoptimized"},
		"_Tuple@44_set__first@44":               {"_Tuple.set__first", "", "unoptimized"},
		"__Set&_Base&Mixin@30_add":              {"__Set&_Base&Mixin.add", "", "unoptimized"},
		"_fe_shared.parser_Parser_parse":        {"Parser.parse", "_fe_shared.parser", "unoptimized"},
		"InvokeDartCode":                        {"InvokeDartCode"},
		"TypeTestingStub_dart_io_RawSocket":     {"TypeTestingStub_dart_io_RawSocket"},
		"[Stub] Allocate _Public_Name":          {"[Stub] Allocate _Public_Name"},
	} {
		if f, tier := new(runtime).ParseName(name); [3]string{f.Name, f.File, tier} != want {
			t.Errorf("%s is %q of %q in the tier %q, want %q", name, f.Name, f.File, tier, want)
		}
	}
}

func TestOnlyAProgramGetsAPerfMap(t *testing.T) {
	for args, want := range map[string]bool{
		"app.dart": true, "--enable-asserts bin/app compile": true, "run": true, "run --observe tool:x": true,
		"app.dart " + mapFlag: true, mapFlag + " app.dart": false, "--no-generate_perf_events_symbols app.dart": false,
		"": false, "--version": false, "compile exe app.dart": false, "test": false,
	} {
		if runsProgram(strings.Fields(args)) != want {
			t.Errorf("dart %s: want %v", args, want)
		}
	}
}
