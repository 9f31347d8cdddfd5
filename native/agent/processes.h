// The table of commands. It lives in the agent, so commands and their output outlast any connection.
#pragma once

#include <sys/types.h>

#include "output.h"

// One stream's place in a process's output.
struct follower {
  struct follower *next;
  uint64_t offset;
};

struct process {
  struct process *next;
  // Rises with each process, unlike a pid.
  uint64_t serial;
  pid_t pid;
  uint8_t flags;
  // The host's own record of the command, which it reads back when listing.
  struct buffer description;
  // -1 when closed. A terminal has `input` and `sources[0]`.
  int input, sources[2];

  struct output output;
  // Output before this offset has reached a client.
  uint64_t delivered;
  uint64_t dropped_bytes;
  struct follower *followers;
  // Streams that point here. The record stays while there are any.
  unsigned holders;

  int64_t deadline_ms;
  uint64_t oom_kills_at_start;
  // False until the program has been executed.
  bool started;
  bool reaped, exited, exit_delivered;
  int wait_status;
  uint8_t exit_flags;
  int64_t exited_at_ms;
};

// Newest first.
extern struct process *processes;

// Returns NULL when MAX_PROCESSES are running.
struct process *process_add(void);

// Finds the newest process with this pid, running or lately ended.
struct process *process_find(pid_t pid);

void process_follow(struct process *process, struct follower *follower);
void process_unfollow(struct process *process, struct follower *follower);

void processes_stop_clocks(void);
void processes_start_clocks(void);
void processes_reaped(pid_t pid, int wait_status);
void processes_advance(void);
