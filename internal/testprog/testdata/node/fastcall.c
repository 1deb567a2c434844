// To preload under "known.js move". V8 reaches this memmove by a fast C call, and
// for that script's size it spins where no unwinder can find its caller: there is no
// table, fp is overwritten, and sp has moved by an amount that is in memory.
//
// ANCHOR says what it does meanwhile to the fp and pc that V8 left in the isolate:
// "stale" puts in the pc of another call, as if only fp had been written yet, "moved"
// the fp of another frame, and anything else leaves them alone.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

void *(*real_memmove)(void *, const void *, size_t);
static long spoil;

__attribute__((constructor)) static void start(void) {
  const char *how = getenv("ANCHOR") ?: "";
  real_memmove = dlsym(RTLD_NEXT, "memmove");
  spoil = !strcmp(how, "stale") ? 1 : !strcmp(how, "moved") ? 2 : 0;
}

static long *anchor, saved[3];

// The anchor is the word of the isolate that equals fp, and one next to it.
__attribute__((used)) static void before(long *root, long *fp) {
  for (anchor = root; *anchor != (long)fp; anchor++)
    continue;
  long *pc = anchor[1] ? anchor + 1 : anchor - 1;
  saved[0] = anchor[-1], saved[1] = anchor[0], saved[2] = anchor[1];
  if (spoil == 1)
    *pc = fp[1] + 4096;
  if (spoil == 2)
    *anchor = (long)(fp - 4096);
}

__attribute__((used)) static void after(void) { anchor[-1] = saved[0], anchor[0] = saved[1], anchor[1] = saved[2]; }

__asm__(".text\n"
        ".globl memmove\n"
        ".type memmove, @function\n"
        "memmove:\n"
        "  cmp $54321, %rdx\n"
        "  je 1f\n"
        "  mov real_memmove@GOTPCREL(%rip), %rax\n"
        "  cmpq $0, (%rax)\n"
        "  je 3f\n"
        "  jmp *(%rax)\n"
        "3: mov %rdi, %rax\n" // before the constructor, nothing overlaps
        "  mov %rdx, %rcx\n"
        "  rep movsb\n"
        "  ret\n"
        "1: push %rdi\n"
        "  mov %r13, %rdi\n"
        "  mov %rbp, %rsi\n"
        "  call before\n"
        "  call lost\n"
        "  call after\n"
        "  pop %rax\n"
        "  ret\n"
        ".size memmove, . - memmove\n"
        ".type lost, @function\n"
        "lost:\n"
        "  mov %rbp, hidden(%rip)\n"
        "  sub distance(%rip), %rsp\n"
        "  mov $0x1234, %ebp\n"
        "  mov $300000, %ecx\n"
        "2: dec %ecx\n"
        "  jnz 2b\n"
        "  mov hidden(%rip), %rbp\n"
        "  add distance(%rip), %rsp\n"
        "  ret\n"
        ".size lost, . - lost\n"
        ".data\n"
        "distance: .quad 256\n"
        "hidden: .quad 0\n");
