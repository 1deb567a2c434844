// Every shape of frame that an analysis of instructions must cope with, and a
// little of the C library. It runs some 20,000 instructions.
#include "spin.h"
#include <alloca.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static volatile int one = 1;
static volatile long sink;

NOINLINE long frameless(long a) { return a * 3 + one; }

NOINLINE long shrink_wrapped(long a) {
  if (__builtin_expect(a < 2, 1))
    return a;
  return frameless(a) + shrink_wrapped(a - 1);
}

NOINLINE long tail_calls(long a) { return a & 1 ? frameless(a) : shrink_wrapped(a); }

NOINLINE long tail_calls_pointer(long (*f)(long), long a) {
  sink = frameless(a);
  return f(a);
}

NOINLINE long uses_alloca(int n) {
  volatile char *room = alloca(n * 24);
  room[0] = n;
  return frameless(n) + room[0];
}

NOINLINE long variable_arrays(int n) {
  long sum = 0;
  for (int i = 1; i < n; i++) {
    volatile long array[i];
    array[0] = frameless(i);
    sum += array[0];
  }
  return sum;
}

NOINLINE long large_frame(int n) {
  volatile char room[5000];
  room[n] = n;
  return frameless(n) + room[n];
}

NOINLINE long huge_frame(int n) {
  volatile char room[170003];
  room[n] = n;
  return large_frame(n) + room[n];
}

NOINLINE long over_aligned(int n) {
  _Alignas(128) volatile char room[128];
  room[0] = n;
  return frameless((long)room) + room[0];
}

NOINLINE long many_arguments(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
  return frameless(a) + b + c + d + e + f + g + h + i + j;
}

NOINLINE long variadic(int count, ...) {
  va_list list;
  va_start(list, count);
  long sum = 0;
  while (count--)
    sum += frameless(va_arg(list, int));
  va_end(list);
  return sum;
}

NOINLINE double floating(double x) {
  double y = x * 1.2345678901, z = x / 9.87654321;
  sink = frameless(0x12345679);
  return y * frameless(2) + z;
}

NOINLINE long leaf_switch(int n, long a) {
  switch (n) {
  case 0: return a + 11;
  case 1: return a * 13;
  case 2: return a ^ 17;
  case 3: return a - one;
  case 4: return a << 3;
  case 5: return a >> 2;
  default: __builtin_unreachable();
  }
}

NOINLINE long interpreter(const unsigned char *program) {
  for (long a = 1;; program++) {
    switch (*program) {
    case 0: return a;
    case 1: a += frameless(a); break;
    case 2: a *= 7; break;
    case 3: a = leaf_switch(a & 3, a); break;
    case 4: a -= one; break;
    case 5: a ^= 0x55aa; break;
    case 6: abort();
    default: __builtin_unreachable();
    }
  }
}

static jmp_buf landing;

// On arm, clang discards the return address of a function that cannot return,
// which leaves nothing for any unwinder to find.
#if defined(__arm__) && defined(__clang__)
#define SURELY if (one)
#else
#define SURELY
#endif

NOINLINE void never_returns(long a) {
  sink = frameless(a);
  SURELY longjmp(landing, 1);
}

NOINLINE long may_not_return(long a) {
  if (a > 3)
    never_returns(frameless(a));
  return frameless(a) + 1;
}

static void on_signal(int number) { sink = shrink_wrapped(number); }
static void on_signal_with_info(int number, siginfo_t *info, void *context) { sink = large_frame(number); }

static int by_value(const void *a, const void *b) { return frameless(*(int *)a) - frameless(*(int *)b); }

int main(void) {
  for (int i = 0; i < 6; i++)
    sink = shrink_wrapped(i) + tail_calls(i) + leaf_switch(i * one, i) + tail_calls_pointer(one ? frameless : tail_calls, i);
  sink = uses_alloca(one) + variable_arrays(3 * one) + huge_frame(one) + over_aligned(one);
  sink = many_arguments(one, 2, 3, 4, 5, 6, 7, 8, 9, one) + variadic(3, 1, 2, 3) + floating(one);
  sink = interpreter((const unsigned char *)(one ? "\1\2\3\4\5\1" : "\6"));
  if (!setjmp(landing))
    sink = may_not_return(one) + may_not_return(5 * one);

  signal(SIGUSR1, on_signal);
  sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = on_signal_with_info, .sa_flags = SA_SIGINFO}, 0);
  raise(SIGUSR1);
  raise(SIGUSR2);

  int numbers[] = {5, 3, 9, 1, 7};
  char *text = malloc(100);
  qsort(numbers, 5, sizeof(int), by_value);
  snprintf(text, 100, "%d %s %5.2f %lx", numbers[0], "word", strtod("1.5e3", 0), strtol("123", 0, 10));
  sink = strlen(text);
  free(text);
  SURELY exit(0);
}
