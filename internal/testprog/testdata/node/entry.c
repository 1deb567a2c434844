// Not V8, but enough like it to be taken for it: its constants, and builtins with an
// entry frame for arm or arm64. With MARKED that is the older one, whose fp points at
// -1. MINOR is the version to claim. It aborts in:
//
//   main > enter > Builtins_JSEntry > Builtins_JSEntryTrampoline > leave
#include <stdlib.h>

#ifndef MINOR
#define MINOR 2
#endif
int major __asm__("_ZN2v88internal7Version6major_E") = 10, minor __asm__("_ZN2v88internal7Version6minor_E") = MINOR;

#define W ((int)sizeof(long))
#define C(name, value) int v8dbg_##name = value;
#define FIELD(name) C(class_##name##__Any, W)
#define TYPE(name) C(type_##name##__ANY, 200)
C(TaggedSize, W) C(SmiShiftSize, W == 8 ? 31 : 0) C(CodeKindBaseline, 11)
C(off_fp_function, -2 * W) C(off_fp_bytecode_offset, -5 * W)
C(frametype_EntryFrame, 1) C(frametype_ConstructEntryFrame, 2) C(frametype_WasmFrame, 4)
C(scopeinfo_idx_ncontextlocals, 2) C(scopeinfo_idx_first_vars, 3)
FIELD(Map__instance_type) FIELD(JSFunction__shared) FIELD(SharedFunctionInfo__name_or_scope_info)
FIELD(SharedFunctionInfo__flags) FIELD(SharedFunctionInfo__script) FIELD(Script__name) FIELD(Script__source)
FIELD(Script__line_ends) FIELD(String__length) FIELD(SeqOneByteString__chars) FIELD(BytecodeArray__data)
FIELD(Code__instruction_start) FIELD(Code__instruction_size) FIELD(Code__flags)
TYPE(SharedFunctionInfo) TYPE(Script) TYPE(ScopeInfo) TYPE(DebugInfo) TYPE(BytecodeArray) TYPE(InterpreterData) TYPE(Code)
int v8_Default_embedded_blob_code_size_ = 1 << 20;

#define BUILTIN(name) ".globl " #name "\n.type " #name ", %function\n" #name ":\n"

// Neither builtin returns, and each moves sp by an amount that no analysis knows. The
// registers that C keeps are overwritten once they have been saved.
__asm__(".text\n.globl v8_Default_embedded_blob_code_\nv8_Default_embedded_blob_code_: .space 64\n"
#if defined __aarch64__
        BUILTIN(Builtins_JSEntry) "sub sp, sp, #64\n"
#ifdef MARKED
        "stp x29, x30, [sp, #-16]!\n"
#endif
        "stp x27, x28, [sp, #-16]!\nstp x25, x26, [sp, #-16]!\nstp x23, x24, [sp, #-16]!\n"
        "stp x21, x22, [sp, #-16]!\nstp x19, x20, [sp, #-16]!\nmov x9, #2\n"
#ifdef MARKED
        "mov x10, #-1\nstp x9, x10, [sp, #-16]!\nadd x29, sp, #8\n"
#else
        "stp x29, x30, [sp, #-16]!\nmov x29, sp\nstp xzr, x9, [sp, #-16]!\n"
#endif
        "mov x19, #0\nsub sp, sp, x0\nbl Builtins_JSEntryTrampoline\nbrk #0\n"
        BUILTIN(Builtins_JSEntryTrampoline)
        "stp x29, x30, [sp, #-16]!\nmov x29, sp\nmov x9, #38\nstp xzr, x9, [sp, #-16]!\nsub sp, sp, x0\nbl leave\nbrk #0\n"
#elif defined __arm__
        ".arm\n" BUILTIN(Builtins_JSEntry) "mov r2, #2\n"
#ifdef MARKED
        "push {r4-r11, lr}\nsub sp, sp, #64\nmvn r3, #0\npush {r2, r3}\nadd r11, sp, #4\n"
#else
        "push {r4-r10}\nsub sp, sp, #64\npush {r2, r11, lr}\nadd r11, sp, #4\n"
#endif
        "mov r4, #0\nsub sp, sp, r0\nbl Builtins_JSEntryTrampoline\nudf #0\n"
        BUILTIN(Builtins_JSEntryTrampoline)
        "mov r2, #38\npush {r2, r11, lr}\nadd r11, sp, #4\nsub sp, sp, r0\nbic sp, sp, #7\nbl leave\nudf #0\n"
#else
        BUILTIN(Builtins_JSEntry) "jmp leave\n"
#endif
        ".space 1 << 20\n");

void Builtins_JSEntry(long room);

__attribute__((noinline)) void leave(void) { abort(); }

__attribute__((noinline)) static void enter(long room) {
#if defined __aarch64__
  register long kept __asm__("x19") = 0x5eed;
#elif defined __arm__
  register long kept __asm__("r4") = 0x5eed;
#else
  long kept = 0;
#endif
  __asm__ volatile("" : "+r"(kept));
  Builtins_JSEntry(room);
  __asm__ volatile("" ::"r"(kept));
}

int main(int argc, char **argv) {
  enter(argc * 64);
  return 0;
}
