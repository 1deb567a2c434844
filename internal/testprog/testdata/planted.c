// main > run > suspect > callee. A macro plants a fault in suspect: WRONG_CFA,
// WRONG_REGISTER, NO_CFI or BROKEN_CHAIN.
#include "spin.h"

#ifdef NO_CFI
#define CFI(directive)
#else
#define CFI(directive) ".cfi_" directive "\n"
#endif
#ifdef WRONG_CFA
#define FRAME "48"
#else
#define FRAME "32"
#endif
#ifdef WRONG_REGISTER
#define SLOT "-80"
#elif defined(__x86_64__)
#define SLOT "-24"
#else
#define SLOT "-16"
#endif
#ifdef BROKEN_CHAIN
#define SKEW "8"
#else
#define SKEW "0"
#endif

__asm__(".text\n .globl suspect\n .type suspect, %function\n suspect:\n" CFI("startproc")
#ifdef __x86_64__
        "push %rbp\n" CFI("def_cfa_offset 16") CFI("offset rbp, -16")
        "lea -" SKEW "(%rsp), %rbp\n"
        "sub $16, %rsp\n" CFI("def_cfa_offset " FRAME)
        "mov %rbx, 8(%rsp)\n" CFI("offset rbx, " SLOT)
        "mov $7, %ebx\n call callee\n"
        "mov 8(%rsp), %rbx\n" CFI("restore rbx")
        "add $16, %rsp\n" CFI("def_cfa_offset 16")
        "pop %rbp\n" CFI("def_cfa_offset 8") "ret\n"
#else
        "stp x29, x30, [sp, #-32]!\n" CFI("def_cfa_offset " FRAME) CFI("offset x29, -32") CFI("offset x30, -24")
        "add x29, sp, #" SKEW "\n"
        "str x19, [sp, #16]\n" CFI("offset x19, " SLOT)
        "mov x19, #7\n bl callee\n"
        "ldr x19, [sp, #16]\n" CFI("restore x19")
        "ldp x29, x30, [sp], #32\n" CFI("def_cfa_offset 0") CFI("restore x29") CFI("restore x30") "ret\n"
#endif
        CFI("endproc") ".size suspect, . - suspect\n");
void suspect(void);

NOINLINE void callee(void) { NO_TAIL_CALL; }

NOINLINE void run(void) {
  suspect();
  NO_TAIL_CALL;
}

int main(void) {
  run();
  return 0;
}
