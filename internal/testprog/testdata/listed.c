// Keeps a list of frames in the heap, as an interpreter does, and rebuilds it
// every few microseconds. It prints the address of the pointer to the innermost
// frame, and runs for some milliseconds.
//
// A frame is its caller, its generation and its depth, and the innermost is at
// depth 20. All frames of one list are of one generation, which the variable
// after the pointer holds too. Later ones reuse the same memory.
#include "spin.h"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct frame {
  struct frame *caller;
  long generation, depth;
};

static volatile struct {
  struct frame *top;
  long generation;
} state;

int main(int argc, char **argv) {
  enum { depth = 20 };
  struct frame *pool[2 * depth];
  for (int i = 0; i < 2 * depth; i++)
    pool[i] = malloc(5000);
  printf("%lu\n", (unsigned long)&state);
  fflush(stdout);
  for (clock_t end = clock() + 1000 * atoi(argv[1]); state.generation % 256 || clock() < end;) {
    struct frame *top = 0;
    long generation = state.generation + 1;
    for (int i = 0; i < depth; i++) {
      struct frame *frame = pool[(i * 7 + generation * 3) % (2 * depth)];
      *frame = (struct frame){top, generation, i + 1};
      top = frame;
    }
    NO_TAIL_CALL;
    state.generation = generation;
    state.top = top;
    for (volatile int i = 0; i < 5000; i++)
      ;
    state.top = 0;
    NO_TAIL_CALL;
  }
  return 0;
}
