// Helpers that give a test program a call chain which the optimiser keeps.
#define NOINLINE __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))

// After a call, this keeps it from becoming a jump.
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")

#ifdef __x86_64__
#define SPIN_STEP "imul %0, %0"
#else
#define SPIN_STEP ""
#endif

// Uses about a millisecond of CPU time for each unit, and calls nothing.
#define SPIN(units)                                                            \
  for (unsigned long i_ = 0, x_ = 3; i_ < (units) * 800000UL; i_++) {          \
    __asm__ volatile(SPIN_STEP : "+r"(x_));                                \
  }
