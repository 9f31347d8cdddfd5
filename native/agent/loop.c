#include "loop.h"

#include <limits.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "bytes.h"

struct waiter {
  ready_handler handler;
  void *owner;
};

static struct pollfd *sources;
static struct waiter *waiters;
static size_t count, capacity;
static int64_t wake_at = INT64_MAX;

int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void loop_await(int fd, short events, ready_handler handler, void *owner) {
  if (fd < 0) return;
  if (count == capacity) {
    capacity = capacity * 2 + 8;
    sources = reallocate(sources, capacity * sizeof *sources);
    waiters = reallocate(waiters, capacity * sizeof *waiters);
  }
  sources[count] = (struct pollfd){.fd = fd, .events = events};
  waiters[count++] = (struct waiter){handler, owner};
}

void loop_wake_at(int64_t time_ms) {
  if (time_ms < wake_at) wake_at = time_ms;
}

void loop_turn(void) {
  int64_t wait_ms = wake_at - now_ms();
  int ready = poll(sources, count, wait_ms < 0 ? 0 : wait_ms > INT_MAX ? -1 : wait_ms);
  wake_at = INT64_MAX;
  for (size_t i = 0; ready > 0 && i < count; i++) {
    if (sources[i].fd >= 0 && sources[i].revents) waiters[i].handler(waiters[i].owner, sources[i].fd);
  }
  count = 0;
}

void loop_close(int *fd) {
  if (*fd < 0) return;
  for (size_t i = 0; i < count; i++) {
    if (sources[i].fd == *fd) sources[i].fd = -1;
  }
  close(*fd);
  *fd = -1;
}
