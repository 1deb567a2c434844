// Prints its pid, and exits with 0 at the end of its input if nothing has
// disturbed its threads: one waits in epoll_wait, one in a large write to a
// full pipe, and one spins in busy.
#include "spin.h"
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

static int ends[2];
static char large[1 << 20];

static void *in_epoll(void *unused) {
  epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1);
  _exit(1);
}

static void *in_write(void *unused) {
  _exit(2 + (write(ends[1], large, sizeof large) == 0));
}

NOINLINE static void busy(void) { SPIN(60000); }

static void *in_loop(void *unused) {
  busy();
  NO_TAIL_CALL;
  return 0;
}

int main(int argc, char **argv) {
  pthread_t thread;
  if (pipe(ends))
    return 4;
  pthread_create(&thread, 0, in_epoll, 0);
  pthread_create(&thread, 0, in_loop, 0);
  if (argc > 1)
    pthread_create(&thread, 0, in_write, 0);
  usleep(200000);
  printf("%d\n", getpid());
  fflush(stdout);
  return getchar() != EOF;
}
