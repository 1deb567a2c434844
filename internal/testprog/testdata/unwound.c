// Builds a stack of 45 frames with live callee-saved registers, and there
// either has libunwind describe it or times libunwind on it.
//
//   unwound dump plain|signal|altstack
//   unwound time
//
// With a signal, the stack goes on through a handler. A dump is lines of:
//   map START END OFFSET PATH       executable mappings
//   reg NUMBER VALUE                the registers, by DWARF number
//   mem ADDRESS HEX                 the stacks
//   frame PC SP (VALUE SAVED_AT)*   rbx, rbp and r12 to r15 of each frame
#define _GNU_SOURCE
#define UNW_LOCAL_ONLY
#include "spin.h"
#include <libunwind.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const int callee_saved[] = {3, 6, 12, 13, 14, 15};
static char **arguments;
static char alternate[64 << 10];
static char *main_stack_top;

static void dump_memory(const unsigned char *from, const char *to) {
  printf("mem %p ", from);
  while (from < (unsigned char *)to)
    printf("%02x", *from++);
  printf("\n");
}

static void dump_mappings(void) {
  char line[4200], permissions[5], path[4096];
  unsigned long start, end, offset;
  for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
    if (sscanf(line, "%lx-%lx %4s %lx %*s %*s %4095s", &start, &end, permissions, &offset, path) == 5 &&
        permissions[2] == 'x' && path[0] == '/')
      printf("map %#lx %#lx %#lx %s\n", start, end, offset, path);
}

NOINLINE static void dump(unw_context_t *context) {
  unw_cursor_t cursor;
  unw_word_t value, pc, sp;
  dump_mappings();
  unw_init_local(&cursor, context);
  for (int reg = 0; reg <= 16; reg++)
    if (unw_get_reg(&cursor, reg, &value) == 0)
      printf("reg %d %#lx\n", reg, value);

  int new_stack = 1;
  do {
    unw_get_reg(&cursor, UNW_REG_IP, &pc);
    unw_get_reg(&cursor, UNW_REG_SP, &sp);
    int on_alternate = sp - (unw_word_t)alternate < sizeof alternate;
    if (new_stack == 1 || (new_stack == 2 && !on_alternate)) {
      dump_memory((void *)sp, on_alternate ? alternate + sizeof alternate : main_stack_top);
      new_stack = on_alternate ? 2 : 0;
    }
    printf("frame %#lx %#lx", pc, sp);
    for (int i = 0; i < 6; i++) {
      unw_save_loc_t saved;
      unw_get_reg(&cursor, callee_saved[i], &value);
      unw_get_save_loc(&cursor, callee_saved[i], &saved);
      // A register that nothing has saved appears to be in the context.
      int in_context = saved.u.addr - (unw_word_t)context < sizeof *context;
      printf(" %#lx %#lx", value, in_context ? 0 : saved.u.addr);
    }
    printf("\n");
  } while (unw_step(&cursor) > 0);
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

// Prints the best nanoseconds a frame of unw_backtrace and of unw_step.
NOINLINE static void measure(unw_context_t *context) {
  double best[2] = {1e9, 1e9};
  for (int round = 0; round < 40; round++) {
    int stepping = round % 2;
    long frames = 0;
    double start = seconds();
    for (int i = 0; i < (stepping ? 500 : 40000); i++) {
      void *pcs[128];
      unw_cursor_t cursor;
      if (!stepping)
        frames += unw_backtrace(pcs, 128);
      else
        for (unw_init_local(&cursor, context), frames++; unw_step(&cursor) > 0;)
          frames++;
    }
    double each = (seconds() - start) * 1e9 / frames;
    best[stepping] = each < best[stepping] ? each : best[stepping];
  }
  printf("%f %f\n", best[0], best[1]);
}

NOINLINE static void innermost(int unused) {
  unw_context_t context;
  unw_getcontext(&context);
  (strcmp(arguments[1], "time") ? dump : measure)(&context);
  NO_TAIL_CALL;
}

// Each kind of frame keeps another set of registers live across its call.
static long descend(int depth, long seed);
#define KEEP(value) __asm__ volatile("" : "+r"(value))

NOINLINE static long keeps_one(int depth, long a) {
  KEEP(a);
  return descend(depth, a * 3) ^ a;
}

NOINLINE static long keeps_all(int depth, long a) {
  long b = a + 1, c = a + 2, d = a + 3, e = a + 4, f = a + 5;
  KEEP(a); KEEP(b); KEEP(c); KEEP(d); KEEP(e); KEEP(f);
  long result = descend(depth, a * 5);
  KEEP(a); KEEP(b); KEEP(c); KEEP(d); KEEP(e); KEEP(f);
  return result;
}

NOINLINE static long has_alloca(int depth, long a) {
  volatile char *room = alloca(16 + a % 64);
  room[0] = 1;
  return descend(depth, a % 1000 + 7) + room[0];
}

INLINE long descend(int depth, long seed) {
  if (depth > 0)
    return (depth % 3 == 0 ? keeps_one : depth % 3 == 1 ? keeps_all : has_alloca)(depth - 1, seed);
  if (arguments[2] && strcmp(arguments[2], "plain"))
    return raise(SIGUSR1);
  innermost(0);
  return 0;
}

int main(int argc, char **argv) {
  arguments = argv;
  main_stack_top = (char *)argv;
  if (argc > 2 && !strcmp(argv[2], "altstack"))
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, 0);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = innermost, .sa_flags = SA_ONSTACK}, 0);
  long result = descend(40, argc);
  KEEP(result);
  return 0;
}
