package mono

import (
	"debug/dwarf"
	"debug/elf"
	"strings"
	"testing"

	"github.com/unspool/unspool/arch"
	"github.com/unspool/unspool/internal/testprog"
)

func TestNamesOfAOTImagesAreSpeltAsTheJITs(t *testing.T) {
	for name, want := range map[string]string{
		"int:Parse": "System.Int32:Parse",
		"System.Collections.Generic.Dictionary`2/Enumerator<TKey_REF,_TValue_REF>:MoveNext": "System.Collections.Generic.Dictionary`2/Enumerator:MoveNext",
		"System.Array:Sort<System.Collections.Generic.List`1<int>>":                         "System.Array:Sort",
		"System.IO.StreamWriter/<DisposeAsyncCore>c__async0:SetStateMachine":                "System.IO.StreamWriter/<DisposeAsyncCore>c__async0:SetStateMachine",
		"Program:<First>m__0": "Program:<First>m__0",
		"parser:Next":         "parser:Next",
	} {
		if got := respell(name); got != want {
			t.Errorf("%s becomes %s, and not %s", name, got, want)
		}
	}
}

func TestOffsetsAreThoseOfMonosDebugInformation(t *testing.T) {
	if !testprog.Full() {
		t.Skip("only the build that the full tests install has debug information")
	}
	want := map[string]map[string]uint64{
		"_MonoDomain":            {"jit_info_table": domainTables[arch.AMD64]},
		"_MonoJitInfoTable":      {"domain": tableDomain, "num_chunks": tableCount, "chunks": tableChunks},
		"_MonoJitInfoTableChunk": {"num_elements": chunkCount, "last_code_end": chunkEnd, "data": chunkEntries},
		"_MonoJitInfo":           {"d": infoOwner, "code_start": infoStart, "unwind_info": infoUnwind, "code_size": infoSize, "clauses": infoClauses},
		"MonoTrampInfo":          {"code": trampolineStart, "name": trampolineName, "uw_info": trampolineOps, "uw_info_len": trampolineOpsLength},
		"_MonoMethod":            {"klass": methodClass, "name": methodName},
		"_MonoClass":             {"nested_in": classOuter, "image": classImage, "name": className, "name_space": classNamespace},
		"_MonoImage":             {"raw_data": imageData, "raw_data_len": imageDataLength, "name": imageFilename, "guid": imageMVID},
		"MonoJitTlsData":         {"end_of_stack": threadStackEnd, "stack_size": threadStackSize, "lmf": threadLMF, "first_lmf": threadFirstLMF},
		"MonoLMF":                {"previous_lmf": lmfPrevious, "rbp": lmfSlots[arch.AMD64][arch.RBP], "rsp": lmfSlots[arch.AMD64][arch.RSP]},
	}
	file, err := elf.Open(testprog.Monos()["6.12"])
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	data, err := file.DWARF()
	if err != nil {
		t.Fatal(err)
	}
	for r := data.Reader(); len(want) > 0; {
		e, err := r.Next()
		if e == nil {
			t.Fatalf("these were not found: %v (%v)", want, err)
		}
		name, _ := e.Val(dwarf.AttrName).(string)
		if e.Tag != dwarf.TagStructType || !e.Children || want[name] == nil {
			continue
		}
		for field, _ := r.Next(); field != nil && field.Tag != 0; field, _ = r.Next() {
			own, _ := field.Val(dwarf.AttrName).(string)
			if offset, _ := field.Val(dwarf.AttrDataMemberLoc).(int64); uint64(offset) == want[name][own] {
				delete(want[name], own)
			}
		}
		if len(want[name]) > 0 {
			t.Errorf("%s does not have %v", strings.TrimPrefix(name, "_"), want[name])
		}
		delete(want, name)
	}
}
