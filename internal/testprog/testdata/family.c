// Work in every place that a recording must reach.
//   before main, from the dynamic linker: early
//   thread "worker":                      in_thread > work_of_thread
//   a forked child:                       main > work_of_child
//   the program that argv names, which another child then becomes
#define _GNU_SOURCE
#include "spin.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

NOINLINE static void early(void) { SPIN(60); }
__attribute__((section(".preinit_array"), used)) static void (*first)(void) = early;

NOINLINE static void work_of_thread(void) { SPIN(61); }
NOINLINE static void work_of_child(void) { SPIN(62); }

static void *in_thread(void *unused) {
  pthread_setname_np(pthread_self(), "worker");
  work_of_thread();
  return 0;
}

int main(int argc, char **argv) {
  if (fork() == 0) {
    work_of_child();
    _exit(0);
  }
  if (fork() == 0)
    _exit(execv(argv[1], argv + 1));
  pthread_t thread;
  pthread_create(&thread, 0, in_thread, 0);
  pthread_join(thread, 0);
  while (wait(0) > 0) {
  }
  return 0;
}
