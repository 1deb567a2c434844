// Dies in the way that its argument names, while three threads wait in
// waiter > wait_here > pause.
//   (none):  main > outer > middle (inlined) > qsort > compare > crash
//   abort:   ... > crash > abort
//   null:    ... > crash > a call through a null pointer
//   handler: ... > crash > (signal) > on_fault > abort
//   smash:   ... > crash, after it has overwritten the frames of its callers
// Further arguments are the number of threads, and megabytes to allocate.
#include "spin.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *how;
static void (*volatile nowhere)(void);
static volatile int *volatile nothing;
static volatile int waiting;

NOINLINE static void wait_here(void) {
  __sync_fetch_and_add(&waiting, 1);
  while (waiting)
    pause();
}

static void *waiter(void *unused) {
  wait_here();
  NO_TAIL_CALL;
  return 0;
}

static void on_fault(int signal) {
  if (signal)
    abort();
}

NOINLINE static void crash(void) {
  char *volatile frame = (char *)&frame;
  if (!strcmp(how, "abort"))
    abort();
  if (!strcmp(how, "null"))
    nowhere();
  for (int i = 16; i < 400 && !strcmp(how, "smash"); i++)
    ((volatile char *)frame)[i] = 0x40;
  *nothing = 1;
}

static int compare(const void *a, const void *b) {
  crash();
  return *(int *)a - *(int *)b;
}

INLINE void middle(void) {
  int numbers[] = {2, 1};
  qsort(numbers, 2, sizeof(int), compare);
}

NOINLINE void outer(void) {
  middle();
  NO_TAIL_CALL;
}

int main(int argc, char **argv) {
  how = argc > 1 ? argv[1] : "";
  int threads = argc > 2 ? atoi(argv[2]) : 3;
  size_t megabytes = argc > 3 ? atoi(argv[3]) : 0;
  for (size_t i = 0; i < megabytes; i++)
    *(volatile char *)malloc(1 << 20) = 1;
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 256 << 10);
  for (int i = 0; i < threads; i++)
    pthread_create(&(pthread_t){0}, &small, waiter, 0);
  while (waiting < threads)
    usleep(1000);
  usleep(100000);
  if (!strcmp(how, "handler"))
    signal(SIGSEGV, on_fault);
  outer();
  return 0;
}
