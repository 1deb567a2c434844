// Stacks that one window of 64 KB cannot hold. The arguments are a shape, the
// milliseconds to spin for, and optionally "thread" or "fiber" to run in one.
//
//   wide:  run > wide (one untouched frame of 128 KB) > busy
//   many:  run > descend (5,000 times) > busy
//   1mb:   run > descend (16,384 times, 64 bytes each) > busy
//   24mb:  run > padded (6,000 times, 4 KB each) > busy
//   late:  run > shallow, and then as many
#include "spin.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

static const char *shape;
static int units;

NOINLINE static void busy(void) { SPIN(units); }

NOINLINE static void shallow(void) { SPIN(units + 1); }

NOINLINE static void wide(void) {
  char frame[128 << 10];
  __asm__ volatile("" ::"r"(frame));
  busy();
  NO_TAIL_CALL;
}

NOINLINE static void descend(int depth) {
  char frame[48];
  __asm__ volatile("" ::"r"(frame));
  depth > 1 ? descend(depth - 1) : busy();
  NO_TAIL_CALL;
}

NOINLINE static void padded(int depth) {
  char frame[4080];
  __asm__ volatile("" ::"r"(frame));
  depth > 1 ? padded(depth - 1) : busy();
  NO_TAIL_CALL;
}

NOINLINE static void *run(void *unused) {
  if (!strcmp(shape, "late"))
    shallow();
  if (!strcmp(shape, "wide"))
    wide();
  else if (!strcmp(shape, "24mb"))
    padded(6000);
  else
    descend(strcmp(shape, "1mb") ? 5000 : 16384);
  NO_TAIL_CALL;
  return 0;
}

int main(int argc, char **argv) {
  enum { stack_size = 32 << 20 };
  shape = argv[1];
  units = atoi(argv[2]);
  if (argc < 4) {
    run(0);
  } else if (!strcmp(argv[3], "thread")) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    pthread_create(&thread, &attributes, run, 0);
    pthread_join(thread, 0);
  } else {
#ifdef __GLIBC__
    static ucontext_t home, fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = malloc(stack_size), .ss_size = stack_size};
    fiber.uc_link = &home;
    makecontext(&fiber, (void (*)(void))run, 0);
    swapcontext(&home, &fiber);
#endif
  }
  return 0;
}
