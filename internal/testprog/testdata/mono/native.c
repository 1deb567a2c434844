// The C side of the programs for Mono.

int frameless(int rounds) {
  unsigned sum = 0;
  for (int i = 0; i < rounds; i++) {
    sum = sum * 31 + i;
    __asm__ volatile("" : "+r"(sum));
  }
  return sum;
}

__attribute__((noipa)) int stepped(int (*callback)(int), int n) { return callback(n) + 1; }

int call_back(int (*callback)(int), int n) { return n < 2 ? callback(n) : stepped(callback, n); }

// lost has no table, and keeps what its caller needs where no analysis can follow it.
#ifdef __x86_64__
#define LOST "movq %rsp, %xmm1; movq %rbp, %xmm2; movq %rbx, %xmm3; sub $64, %rsp; xor %ebp, %ebp; xor %ebx, %ebx;" \
             "lea 1f(%rip), %rax; jmp *%rax; .type lost_loop, %function; lost_loop:" \
             "1: dec %edi; jnz 1b; movq %xmm3, %rbx; movq %xmm2, %rbp; movq %xmm1, %rsp; ret;"
#else
#define LOST "fmov d1, x30; fmov d2, x29; fmov d3, x27; mov x30, 0; mov x29, 0; mov x27, 0;" \
             "adr x1, 1f; br x1; .type lost_loop, %function; lost_loop:" \
             "1: subs w0, w0, 1; b.ne 1b; fmov x27, d3; fmov x29, d2; fmov x30, d1; ret;"
#endif
__asm__(".text; .globl lost; .type lost, %function; lost:" LOST ".size lost_loop, . - lost_loop");
