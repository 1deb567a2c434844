// Measures, from inside, the time that sampling takes: it reads the time-stamp
// counter in a tight loop under 24 KB of stack, for some milliseconds. It prints
// the median gap in microseconds of the samples that the rate in the second
// argument implies, and the percentage of all time that was lost to gaps.
//
// With a third argument, it samples itself with a bare timer, which is the floor.
// With ADDON it is a Node addon, which measures as it is loaded, and adds no depth.
#include "spin.h"
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#ifdef ADDON
enum { depth = 0 };
#else
enum { depth = 47 };
#endif

static unsigned gaps[1 << 20];
static int count;

static double seconds(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}

NOINLINE static void watch(int depth, unsigned long ticks, unsigned long least) {
  volatile char frame[496];
  frame[0] = 0;
  if (depth > 0)
    watch(depth - 1, ticks, least);
  else
    for (unsigned long last = __rdtsc(), end = last + ticks, now; (now = __rdtsc()) < end; last = now)
      if (now - last > least && count < 1 << 20)
        gaps[count++] = now - last;
  NO_TAIL_CALL;
}

static int descending(const void *a, const void *b) { return *(unsigned *)a < *(unsigned *)b ? 1 : -1; }

static int measure(int argc, char **argv) {
  double duration = atoi(argv[1]) / 1e3, start = seconds(), lost = 0;
  unsigned long first = __rdtsc();
  usleep(100000);
  double rate = (__rdtsc() - first) / (seconds() - start);
  if (argc > 3) {
    struct perf_event_attr timer = {.type = PERF_TYPE_SOFTWARE, .size = sizeof timer, .sample_freq = atoi(argv[2]), .freq = 1,
                                    .sample_type = PERF_SAMPLE_IP, .exclude_kernel = 1, .watermark = 1, .wakeup_watermark = 1 << 18};
    if (mmap(0, 4096 + (1 << 18), PROT_READ, MAP_SHARED, syscall(SYS_perf_event_open, &timer, 0, -1, -1, 0), 0) == MAP_FAILED)
      return 1;
  }
  watch(depth, duration * rate, rate / 1e6);
  qsort(gaps, count, sizeof *gaps, descending);
  for (int i = 0; i < count; i++)
    lost += gaps[i];
  printf("%.2f %.3f\n", gaps[(int)(duration * atoi(argv[2]) / 2)] / rate * 1e6, 100 * lost / rate / duration);
  return fflush(stdout);
}

#ifdef ADDON
void *napi_register_module_v1(void *env, void *exports) {
  measure(3, (char *[]){"", "2000", "999"});
  return exports;
}
#else
int main(int argc, char **argv) { return measure(argc, argv); }
#endif
