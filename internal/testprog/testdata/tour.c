// Spends the milliseconds of its argument in each of these, on any architecture:
//   main > outer > middle (inlined) > inner
//   main > sort > qsort ... > compare > comparing
//   main > provoke > raise ... > (signal) > on_signal > handling
//   in_thread > threaded
// With a second argument, it prints its pid and then stays in inner.
#include "spin.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long units;

#define BUSY(variant)                                                          \
  for (clock_t end_ = clock() + units * 1000 + variant; clock() < end_;)       \
  SPIN(1)

NOINLINE static void inner(void) { BUSY(0); }
NOINLINE static void comparing(void) { BUSY(1); }
NOINLINE static void handling(void) { BUSY(2); }
NOINLINE static void threaded(void) { BUSY(3); }

INLINE void middle(void) {
  inner();
  NO_TAIL_CALL;
}

NOINLINE static void outer(void) { middle(); }

static int compare(const void *a, const void *b) {
  comparing();
  return a < b;
}

NOINLINE static void sort(void) {
  qsort((int[]){1, 2}, 2, sizeof(int), compare);
  NO_TAIL_CALL;
}

static void on_signal(int signal) {
  handling();
  NO_TAIL_CALL;
}

NOINLINE static void provoke(void) {
  signal(SIGUSR1, on_signal);
  raise(SIGUSR1);
  NO_TAIL_CALL;
}

static void *in_thread(void *unused) {
  threaded();
  NO_TAIL_CALL;
  return 0;
}

int main(int argc, char **argv) {
  pthread_t thread;
  units = atoi(argv[1]);
  if (argc > 2)
    dprintf(1, "%d\n", getpid());
  do
    outer();
  while (argc > 2);
  sort();
  provoke();
  pthread_create(&thread, 0, in_thread, 0);
  pthread_join(thread, 0);
  return 0;
}
