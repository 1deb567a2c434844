// Starts as many threads as its first argument says. Each uses the milliseconds
// of CPU time in the second, in: in_thread > busy. With a third argument, they
// sleep for that many milliseconds after each one.
#include "spin.h"
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static int units, pause_units;
static pthread_barrier_t ready;

NOINLINE static void busy(void) { SPIN(1); }

static void *in_thread(void *unused) {
  pthread_barrier_wait(&ready);
  for (int i = 0; i < units; i++) {
    busy();
    if (pause_units)
      usleep(1000 * pause_units);
  }
  return 0;
}

int main(int argc, char **argv) {
  int count = atoi(argv[1]);
  pthread_t *threads = calloc(count, sizeof *threads);
  units = atoi(argv[2]);
  pause_units = argc > 3 ? atoi(argv[3]) : 0;
  pthread_barrier_init(&ready, 0, count);
  for (int i = 0; i < count; i++)
    pthread_create(&threads[i], 0, in_thread, 0);
  for (int i = 0; i < count; i++)
    pthread_join(threads[i], 0);
  return 0;
}
