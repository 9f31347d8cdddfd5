// The agent's side of its workers: children in the work cgroup that each serve one request.
//
// Whatever may block or use memory runs in a worker, so the agent always answers. A worker's socket carries
// messages of a frame type and at most CHUNK_BYTES. Spare workers are started ahead, to keep that off a request's path.
#pragma once

#include <sys/types.h>

#include "channel.h"

struct message;

struct worker {
  // 0 once the worker has been reaped or has become a command.
  pid_t pid;
  int socket;
  // Messages that did not fit the socket yet.
  struct message *first, *last;
  struct worker *next;
};

// Hands `request`, which starts with the operation, to a worker. Sets errno and returns NULL on failure.
struct worker *worker_start(struct reader request);

// Queues a message. Returns its cost in credit if it went out at once, and else 0.
size_t worker_send(struct worker *worker, enum frame_type type, const void *bytes, size_t size);

// Sends queued messages, and returns what they cost in credit.
size_t worker_flush(struct worker *worker);

// Kills the worker, if it is still one, and frees it.
void worker_stop(struct worker *worker);

void workers_reaped(pid_t pid);
void workers_advance(void);

// For a new child: executes this program as `name`, among the work, with `socket` as its link.
_Noreturn void become_helper(int socket, const char *name);
