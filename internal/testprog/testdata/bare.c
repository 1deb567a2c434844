// Code that a walk must get through without tables.
//   asm:    main > call_bare > bare, which has no CFI and overwrites rbp
//   drop:   main > passes_argument > drops_arguments
//   thread: in_thread > qsort > compare > busy
//   fiber:  in_fiber > busy, on a stack that is full of old return addresses
#include "spin.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

__asm__(".text\n .type bare, @function\n"
        "bare: push %rbp\n push %rbx\n push %r12\n sub $40, %rsp\n"
        "  mov $3, %ebp\n mov $100000000, %ebx\n"
        "1: imul %rbp, %rbp\n dec %ebx\n jnz 1b\n"
        "  add $40, %rsp\n pop %r12\n pop %rbx\n pop %rbp\n ret\n"
        ".size bare, . - bare\n");
void bare(void);

// As a JIT's code does, drops_arguments moves its return address before it uses it.
__asm__(".text\n .type drops_arguments, @function\n"
        "drops_arguments: push %rbp\n mov %rsp, %rbp\n lea 16(%rbp), %rdx\n mov $100000000, %eax\n"
        "1: imul %rcx, %rcx\n dec %eax\n jnz 1b\n"
        "  leave\n pop %rcx\n lea 8(%rdx), %rsp\n push %rcx\n ret\n"
        ".size drops_arguments, . - drops_arguments\n"
        ".type passes_argument, @function\n"
        "passes_argument: push $7\n call drops_arguments\n ret\n"
        ".size passes_argument, . - passes_argument\n");
void passes_argument(void);

NOINLINE static void call_bare(int n) {
  volatile char room[n]; // so that this frame is found through rbp
  room[0] = 0;
  bare();
  NO_TAIL_CALL;
}

NOINLINE static void busy(void) { SPIN(100); }

static int compare(const void *a, const void *b) {
  busy();
  return 0;
}

static void *in_thread(void *unused) {
  qsort((int[]){2, 1}, 2, sizeof(int), compare);
  return 0;
}

#ifdef __GLIBC__
#include <ucontext.h>

static void in_fiber(void) {
  busy();
  NO_TAIL_CALL;
}

NOINLINE static void run_fiber(void) {
  enum { words = 4096 };
  static ucontext_t home, fiber;
  void **stack = malloc(2 * words * sizeof *stack);
  for (int i = 0; i < 2 * words; i++)
    stack[i] = __builtin_return_address(0);
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = words * sizeof *stack};
  fiber.uc_link = &home;
  makecontext(&fiber, in_fiber, 0);
  swapcontext(&home, &fiber);
}
#else
static void run_fiber(void) {}
#endif

int main(int argc, char **argv) {
  pthread_t thread;
  if (!strcmp(argv[1], "asm"))
    call_bare(argc);
  if (!strcmp(argv[1], "drop"))
    passes_argument();
  if (!strcmp(argv[1], "fiber"))
    run_fiber();
  if (!strcmp(argv[1], "thread") && !pthread_create(&thread, 0, in_thread, 0))
    pthread_join(thread, 0);
  return 0;
}
