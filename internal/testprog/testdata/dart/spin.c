// The C functions that the Dart programs call.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

// It has no frame.
int spin(int x) {
  for (int i = 0; i < 2000; i++) x = (x * 31 + i) & 0xffff;
  return x;
}

// These tell the builds of guest.dart apart.
#define MARKER(name, factor) \
  int name(int x) { \
    for (int i = 0; i < 2000; i++) x = (x * factor + i) & 0xffff; \
    return x; \
  }
MARKER(from_a_c, 33)
MARKER(from_b_c, 17)

int stepped(int (*callback)(int)) { return callback(3) + 1; }

static ucontext_t context;
static unsigned long thread_pointer;

static void take_over(int signal) {
  syscall(SYS_arch_prctl, ARCH_SET_FS, thread_pointer);
  setcontext(&context);
}

static int first_thread_sleeps(void) {
  char stat[256] = "";
  FILE *file = fopen("/proc/self/stat", "r");
  fgets(stat, sizeof stat, file);
  fclose(file);
  return strstr(stat, ") S") != NULL;
}

// Dart runs main on a worker, and "unspool check" steps a process's first thread. So
// this returns on that thread, with the worker's stack and thread-local storage.
void move_to_first_thread(void) {
  static volatile int moved;
  do usleep(50000); while (!first_thread_sleeps());
  signal(SIGUSR2, take_over);
  syscall(SYS_arch_prctl, ARCH_GET_FS, &thread_pointer);
  long pid = getpid(), call = SYS_tgkill;
  getcontext(&context);
  if (moved++) return;
  // The worker must not touch its stack again.
  asm volatile("1: syscall; mov %1, %%eax; jmp 1b" : "+a"(call) : "i"(SYS_pause), "D"(pid), "S"(pid), "d"(SIGUSR2) : "rcx", "r11", "memory");
}
