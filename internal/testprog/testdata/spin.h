// Helpers that give a test program a call chain which the optimiser keeps.
#define NOINLINE __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))

// After a call, this keeps it from becoming a jump.
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")

// Uses about a millisecond of CPU time for each unit, and calls nothing.
#define SPIN(units)                                                            \
  for (unsigned long i_ = 0, x_ = 3; i_ < (units) * 800000UL; i_++) {          \
    __asm__ volatile("imul %0, %0" : "+r"(x_));                                \
  }
