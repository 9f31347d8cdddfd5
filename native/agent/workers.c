#include "workers.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cgroups.h"
#include "loop.h"
#include "worker.h"

// By how many spares are left: when to start another. Starting one competes with the request that took the last.
static const int64_t SPARE_DELAYS_MS[] = {5, 500};
enum { MAX_SPARES = sizeof SPARE_DELAYS_MS / sizeof *SPARE_DELAYS_MS };

struct message {
  struct message *next;
  uint8_t type;
  size_t size;
  uint8_t bytes[];
};

static struct worker *workers, *spares[MAX_SPARES];
static size_t spare_count;
// A spare that was killed, perhaps for memory, is not replaced until a request needs one.
static int64_t spare_due_ms;

// A mere fork would hold on to a copy of all the output that the agent has, for as long as it lived.
void become_helper(int socket, const char *name) {
  if (!cgroups_join_work() || dup2(socket, AGENT_FD) < 0) _exit(1);
  closefrom(AGENT_FD + 1);
  execl("/proc/self/exe", name, NULL);
  _exit(1);
}

static struct worker *fork_worker(void) {
  int link[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) < 0) return NULL;
  pid_t pid = fork();
  if (pid == 0) become_helper(link[1], WORKER_NAME);
  int failure = errno;
  close(link[1]);
  if (pid < 0) {
    close(link[0]);
    errno = failure;
    return NULL;
  }
  struct worker *worker = allocate(sizeof *worker);
  *worker = (struct worker){.pid = pid, .socket = link[0], .next = workers};
  return workers = worker;
}

// A worker that has gone takes everything: reading its socket reports the failure.
static bool try_send(struct worker *worker, uint8_t type, const void *bytes, size_t size) {
  struct iovec parts[] = {{&type, 1}, {(void *)bytes, size}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
  return sendmsg(worker->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 || errno != EAGAIN;
}

static size_t cost_of(uint8_t type, size_t size) {
  return type == FRAME_DATA ? size + FRAME_OVERHEAD_BYTES : 0;
}

size_t worker_send(struct worker *worker, enum frame_type type, const void *bytes, size_t size) {
  if (!worker->first && try_send(worker, type, bytes, size)) return cost_of(type, size);
  struct message *message = reallocate(NULL, sizeof *message + size);
  *message = (struct message){.type = type, .size = size};
  if (size) memcpy(message->bytes, bytes, size);
  *(worker->first ? &worker->last->next : &worker->first) = message;
  worker->last = message;
  return 0;
}

static void drop_first_message(struct worker *worker) {
  struct message *message = worker->first;
  worker->first = message->next;
  free(message);
}

size_t worker_flush(struct worker *worker) {
  size_t cost = 0;
  while (worker->first && try_send(worker, worker->first->type, worker->first->bytes, worker->first->size)) {
    cost += cost_of(worker->first->type, worker->first->size);
    drop_first_message(worker);
  }
  return cost;
}

static void plan_next_spare(void) {
  int64_t due_ms = spare_count < MAX_SPARES ? now_ms() + SPARE_DELAYS_MS[spare_count] : INT64_MAX;
  if (due_ms < spare_due_ms) spare_due_ms = due_ms;
}

struct worker *worker_start(struct reader request) {
  struct worker *worker = spare_count ? spares[--spare_count] : fork_worker();
  plan_next_spare();
  if (!worker) return NULL;
  // The first message that is not full ends the request.
  for (size_t size = CHUNK_BYTES; size == CHUNK_BYTES; request.at += size, request.left -= size) {
    size = request.left < CHUNK_BYTES ? request.left : CHUNK_BYTES;
    worker_send(worker, FRAME_OPEN, request.at, size);
  }
  // `kill -STOP -1` in the sandbox reaches the spares too.
  kill(worker->pid, SIGCONT);
  return worker;
}

void worker_stop(struct worker *worker) {
  struct worker **link = &workers;
  while (*link != worker) link = &(*link)->next;
  *link = worker->next;
  if (worker->pid) kill(worker->pid, SIGKILL);
  loop_close(&worker->socket);
  while (worker->first) drop_first_message(worker);
  free(worker);
}

void workers_reaped(pid_t pid) {
  for (struct worker *worker = workers; worker; worker = worker->next) {
    if (worker->pid == pid) worker->pid = 0;
  }
  for (size_t i = spare_count; i-- > 0;) {
    if (spares[i]->pid) continue;
    worker_stop(spares[i]);
    spares[i] = spares[--spare_count];
  }
}

void workers_advance(void) {
  if (now_ms() >= spare_due_ms) {
    spare_due_ms = INT64_MAX;
    struct worker *worker = fork_worker();
    if (!worker) return;
    spares[spare_count++] = worker;
    plan_next_spare();
  }
  loop_wake_at(spare_due_ms);
}
