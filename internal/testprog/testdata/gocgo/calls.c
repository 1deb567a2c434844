#include "../spin.h"
#include "_cgo_export.h"
#include <pthread.h>
#include <signal.h>

NOINLINE static void c_spin(int units) { SPIN(units); }

void c_inner(int units) {
  c_spin(units);
  goLeaf(units);
  NO_TAIL_CALL;
}

void c_outer(int units) {
  c_spin(units);
  goMiddle(units);
  NO_TAIL_CALL;
}

void c_crash(void) {
  signal(SIGABRT, SIG_DFL);
  raise(SIGABRT);
  NO_TAIL_CALL;
}

static void *c_thread(void *units) {
  goLeaf((long)units);
  return 0;
}

void c_start_thread(int units) {
  pthread_t thread;
  pthread_create(&thread, 0, c_thread, (void *)(long)units);
  pthread_join(thread, 0);
}
