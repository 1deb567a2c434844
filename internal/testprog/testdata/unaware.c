// Does, for some milliseconds, one thing that a careless tracer would disturb. It
// uses CPU time all the while, so that it is sampled. If it notices anything, it
// says what and exits with 1. It prints its pid first.
#define _GNU_SOURCE
#include "spin.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { size = 1 << 20 };
static unsigned sent[size / 4], received[size / 4];
static double deadline;
static int ends[2];

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}

static void expect(long got, long want, const char *what) {
  if (got != want) {
    fprintf(stderr, "%s gave %ld (errno %d), and not %ld\n", what, got, errno, want);
    exit(1);
  }
}

static void work(int microseconds) {
  for (double end = now() + microseconds / 1e3; now() < end;)
    ;
}

// Short waits, and a long one that nothing may stretch.
static void *long_wait(void *unused) {
  double start = now(), wanted = deadline - start;
  expect(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, wanted), 0, "a long epoll_wait");
  expect(now() - start > 1.5 * wanted + 1000, 0, "a stretched epoll_wait");
  return 0;
}

static void waits(void) {
  pthread_t thread;
  int epoll = epoll_create1(0);
  sigset_t none;
  sigemptyset(&none);
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 100}, sizeof(struct timeval));
  pthread_create(&thread, 0, long_wait, 0);
  for (int i = 0; now() < deadline; i++) {
    work(30);
    if (i % 64 == 0)
      expect(read(ends[0], received, 1) < 0 ? errno : 0, EAGAIN, "a read with a timeout");
    else if (i % 8 == 0)
      expect(epoll_wait(epoll, &(struct epoll_event){0}, 1, 1), 0, "epoll_wait");
    else
      expect(sigtimedwait(&none, 0, &(struct timespec){0, 1000}) < 0 ? errno : 0, EAGAIN, "sigtimedwait");
  }
  pthread_join(thread, 0);
}

// The reader checks every byte, so a transfer that is finished wrongly shows too.
static void *reader(void *is_socket) {
  for (;;) {
    long got = 0, n = 1;
    if (is_socket)
      got = recv(ends[0], received, size, MSG_WAITALL);
    else
      while (got < size && n > 0)
        got += n = read(ends[0], (char *)received + got, size - got);
    if (got == 0)
      return 0;
    expect(got, size, "a whole read");
    expect(memcmp(sent, received, size), 0, "comparing what was read");
  }
}

static void writes(int is_socket) {
  pthread_t thread;
  struct iovec parts[] = {{sent, 1000}, {(char *)sent + 1000, size / 2}, {(char *)sent + 1000 + size / 2, size / 2 - 1000}};
  for (unsigned i = 0; i < size / 4; i++)
    sent[i] = i;
  expect(is_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends), 0, "making a channel");
  pthread_create(&thread, 0, reader, is_socket ? &thread : 0);
  while (now() < deadline) {
    expect(write(ends[1], sent, size), size, "write");
    expect(writev(ends[1], parts, 3), size, "writev");
    if (is_socket)
      expect(sendmsg(ends[1], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, 0), size, "sendmsg");
  }
  close(ends[1]);
  pthread_join(thread, 0);
}

static void reads(void) {
  int zero = open("/dev/zero", O_RDONLY);
  while (now() < deadline) {
    memset(received, 1, size);
    for (int i = 0; i < 20; i++)
      expect(read(zero, received, size), size, "a read of /dev/zero");
    expect(memcmp(sent, received, size), 0, "comparing zeros");
    expect(getrandom(received, size / 4, 0), size / 4, "getrandom");
  }
}

// Real-time signals queue, so each one that is sent must arrive.
static volatile long handled;
static void count(int signal) { handled++; }

static void signals(void) {
  long total = 0;
  pid_t parent = getpid();
  sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count, .sa_flags = SA_RESTART}, 0);
  expect(pipe2(ends, O_NONBLOCK), 0, "pipe");
  if (fork() == 0) {
    for (; now() < deadline; work(20))
      total += sigqueue(parent, SIGRTMIN, (union sigval){0}) == 0;
    _exit(write(ends[1], &total, sizeof total) < 0);
  }
  while (read(ends[0], &total, sizeof total) < 0)
    work(100);
  expect(handled, total, "counting signals");
}

// A child is stopped and continued, and runs only in between.
static void jobs(void) {
  int status;
  pid_t child = fork();
  if (child == 0)
    for (;;)
      work(1000);
  for (clockid_t clock; clock_getcpuclockid(child, &clock) == 0 && now() < deadline;) {
    struct timespec before, after;
    usleep(3000);
    kill(child, SIGSTOP);
    expect(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status), 1, "waiting for a stop");
    usleep(1000);
    clock_gettime(clock, &before);
    usleep(5000);
    clock_gettime(clock, &after);
    expect((after.tv_sec - before.tv_sec) * 1000 + (after.tv_nsec - before.tv_nsec) / 1000000 > 2, 0, "running while stopped");
    kill(child, SIGCONT);
    expect(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status), 1, "waiting for it to go on");
  }
  kill(child, SIGKILL);
  expect(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL, 1, "waiting for its end");
}

// Processes end, and threads other than the first call exec, while being sampled.
static void *replace(void *unused) {
  work(2000);
  execl("/bin/sh", "sh", "-c", "exit 7", (char *)0);
  return 0;
}

static void lives(void) {
  for (int status; now() < deadline;) {
    pthread_t thread;
    if (fork() == 0) {
      pthread_create(&thread, 0, replace, 0);
      for (;;)
        work(1000);
    }
    wait(&status);
    expect(WEXITSTATUS(status), 7, "a child's status");
  }
}

// Orphans take long to end, while another process runs on.
static void orphans(void) {
  enum { large = 64 << 20 };
  for (int status; now() < deadline; work(5000)) {
    if (fork() == 0) {
      if (fork() == 0)
        __asm__ volatile("" ::"r"(memset(malloc(large), 1, large)) : "memory");
      _exit(0);
    }
    wait(&status);
  }
}

// Calls that are short by their nature must stay so.
static void shorts(void) {
  int file = memfd_create("file", 0), limited = memfd_create("limited", 0);
  expect(write(file, sent, size) == size && pipe(ends) == 0, 1, "making a file and a pipe");
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){size / 2, size / 2});
  while (now() < deadline) {
    long moved = sendfile(ends[1], file, &(off_t){0}, size);
    expect(read(ends[0], received, size), moved, "reading what sendfile moved");
    lseek(limited, 0, SEEK_SET);
    expect(write(limited, sent, size), size / 2, "a write up to the limit");
  }
}

int main(int argc, char **argv) {
  deadline = now() + atoi(argv[2]);
  printf("%d\n", getpid());
  fflush(stdout);
  if (!strcmp(argv[1], "waits"))
    waits();
  else if (!strcmp(argv[1], "pipe") || !strcmp(argv[1], "socket"))
    writes(argv[1][0] == 's');
  else if (!strcmp(argv[1], "reads"))
    reads();
  else if (!strcmp(argv[1], "signals"))
    signals();
  else if (!strcmp(argv[1], "jobs"))
    jobs();
  else if (!strcmp(argv[1], "orphans"))
    orphans();
  else if (!strcmp(argv[1], "shorts"))
    shorts();
  else
    lives();
  puts("undisturbed");
  return 0;
}
