// A signal arrives at the first instruction of trap, and its handler spins.
//   first:    main > provoke > trap > (signal) > on_trap > busy
//   nested:   ... > on_trap > raise > (signal) > on_second > busy
//   adjacent: in_thread > provoke > trap > (signal) > on_trap > busy, with the
//             handler on an alternate stack just below the thread's
//   apart:    as first, with the handler on an alternate stack in the heap
#include "spin.h"
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The function before trap ends with a deep frame, so a walker that looks up
// the interrupted address minus one goes wrong.
__asm__(".text\n"
        ".type before_trap, @function\n"
        "before_trap: .cfi_startproc\n"
        "  sub $72, %rsp\n .cfi_adjust_cfa_offset 72\n"
        "  hlt\n .cfi_endproc\n .size before_trap, . - before_trap\n"
        ".type trap, @function\n"
        "trap: .cfi_startproc\n"
        "  ud2\n .cfi_endproc\n .size trap, . - trap\n");
void trap(void);

static int nested;

NOINLINE static void busy(void) { SPIN(100); }

static void on_second(int signal) {
  busy();
  _exit(0);
}

static void on_trap(int signal) {
  if (nested)
    raise(SIGUSR1);
  else
    busy();
  _exit(0);
}

NOINLINE static void provoke(void) {
  trap();
  NO_TAIL_CALL;
}

enum { stack_size = 24 << 10 };

static void *in_thread(void *alternate) {
  sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = stack_size}, 0);
  provoke();
  return 0;
}

int main(int argc, char **argv) {
  sigaction(SIGILL, &(struct sigaction){.sa_handler = on_trap, .sa_flags = SA_ONSTACK}, 0);
  signal(SIGUSR1, on_second);
  nested = !strcmp(argv[1], "nested");
  char *stacks = memset(aligned_alloc(4096, 2 * stack_size), 1, 2 * stack_size);
  if (!strcmp(argv[1], "adjacent")) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stacks + stack_size, stack_size);
    pthread_create(&thread, &attributes, in_thread, stacks);
    pthread_join(thread, 0);
  }
  if (!strcmp(argv[1], "apart"))
    sigaltstack(&(stack_t){.ss_sp = stacks, .ss_size = stack_size}, 0);
  provoke();
  return 1;
}
