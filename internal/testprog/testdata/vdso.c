// main > poll_clock > clock_gettime > the vdso
#include "spin.h"
#include <time.h>

NOINLINE static void poll_clock(void) {
  struct timespec now;
  for (int i = 0; i < 5000000; i++)
    clock_gettime(CLOCK_MONOTONIC, &now);
}

int main(void) {
  poll_clock();
  return 0;
}
