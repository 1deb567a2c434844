// Three threads use CPU time as 70 to 20 to 10, the last two in short bursts
// between sleeps, and a fourth only sleeps. Each has a function of its own name.
// The first argument is the milliseconds of CPU time in all. With a second one,
// the 20% thread has a stack that is too deep for one window.
//
// It prints each thread's true share.
#define _GNU_SOURCE
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double total;
static int padding = 1;

static double used(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

INLINE void *work(const char *name, double share, int pause) {
  pthread_setname_np(pthread_self(), name);
  for (unsigned seed = share * 100; used() < share * total;) {
    for (int rounds = 200000 + rand_r(&seed) % 800000; rounds > 0; rounds--)
      __asm__ volatile(SPIN_STEP : "+r"(seed));
    seed += used() * 1e6;
    if (pause)
      usleep(pause);
  }
  printf("%s %.4f\n", name, used() / total);
  return 0;
}

NOINLINE static void *seventy(void *unused) { return work("seventy", 0.7, 0); }

NOINLINE static void *twenty(void *unused) {
  volatile char frame[padding];
  frame[0] = 0;
  return work("twenty", 0.2, 1000);
}

NOINLINE static void *ten(void *unused) { return work("ten", 0.1, 2500); }

NOINLINE static void *idle(void *unused) {
  pthread_setname_np(pthread_self(), "idle");
  sleep(1000);
  NO_TAIL_CALL;
  return 0;
}

int main(int argc, char **argv) {
  void *(*functions[])(void *) = {seventy, twenty, ten, idle};
  pthread_t threads[4];
  total = atoi(argv[1]);
  if (argc > 2)
    padding = 200 << 10;
  for (int i = 0; i < 4; i++)
    pthread_create(&threads[i], 0, functions[i], 0);
  for (int i = 0; i < 3; i++)
    pthread_join(threads[i], 0);
  return 0;
}
