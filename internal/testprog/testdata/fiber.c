// in_fiber > a crash, on a stack that is full of old return addresses
#include <stdlib.h>
#include <ucontext.h>

static volatile int *volatile nothing;

static void in_fiber(void) { *nothing = rand(); }

int main(void) {
  enum { words = 4096 };
  static ucontext_t home, fiber;
  static void *stack[2 * words];
  for (int i = 0; i < 2 * words; i++)
    stack[i] = __builtin_return_address(0);
  getcontext(&fiber);
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack / 2};
  fiber.uc_link = &home;
  makecontext(&fiber, in_fiber, 0);
  return swapcontext(&home, &fiber);
}
