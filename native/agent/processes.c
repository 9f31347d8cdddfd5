#include "processes.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cgroups.h"
#include "loop.h"
#include "protocol.h"
#include "tree.h"

enum {
  KEPT_BYTES_EACH = 1024 * 1024 + 2 * CHUNK_BYTES,
  KEPT_BYTES_IN_ALL = 32 * 1024 * 1024,
  KEPT_AFTER_DELIVERY_MS = 30 * 1000,
  MAX_ENDED = 128,
  MAX_TERMINAL_BACKLOG_BYTES = 256 * 1024,
};

// A pipe that a finished command's children still write to. Closing it would send them SIGPIPE.
struct drain {
  struct drain *next;
  int fd;
};

struct process *processes;
static struct drain *drains;
static uint8_t scratch[CHUNK_BYTES];
static int64_t clocks_stopped_at_ms = -1;

struct process *process_add(void) {
  static uint64_t last_serial;
  size_t running = 0;
  for (struct process *other = processes; other; other = other->next) running += !other->exited;
  if (running >= MAX_PROCESSES) return NULL;
  struct process *process = allocate(sizeof *process);
  *process = (struct process){
      .next = processes,
      .serial = ++last_serial,
      .input = -1,
      .sources = {-1, -1},
      .deadline_ms = INT64_MAX,
      .oom_kills_at_start = cgroups_oom_kills(),
  };
  return processes = process;
}

struct process *process_find(pid_t pid) {
  struct process *process = processes;
  while (process && !(process->pid == pid && process->started)) process = process->next;
  return process;
}

void process_follow(struct process *process, struct follower *follower) {
  follower->next = process->followers;
  process->followers = follower;
}

void process_unfollow(struct process *process, struct follower *follower) {
  struct follower **link = &process->followers;
  while (*link != follower) link = &(*link)->next;
  *link = follower->next;
}

// The fastest follower sets the pace and misses nothing. With no follower, the process runs free.
static uint64_t pace_offset(const struct process *process) {
  uint64_t offset = process->followers ? 0 : process->output.end;
  for (const struct follower *follower = process->followers; follower; follower = follower->next) {
    if (follower->offset > offset) offset = follower->offset;
  }
  return offset;
}

static bool drop_oldest_output(struct process *process) {
  uint64_t unread_from = process->delivered > process->output.start ? process->delivered : process->output.start;
  if (!output_drop_oldest(&process->output, pace_offset(process))) return false;
  if (process->output.start > unread_from) process->dropped_bytes += process->output.start - unread_from;
  return true;
}

static void trim_output(struct process *grown) {
  while (grown->output.memory_bytes > KEPT_BYTES_EACH && drop_oldest_output(grown)) {}
  while (output_memory_bytes > KEPT_BYTES_IN_ALL) {
    struct process *largest = grown;
    for (struct process *other = processes; other; other = other->next) {
      if (other->output.memory_bytes > largest->output.memory_bytes) largest = other;
    }
    if (!drop_oldest_output(largest) && !drop_oldest_output(grown)) return;
  }
}

static ssize_t read_output(struct process *process, int index) {
  ssize_t size = read(process->sources[index], scratch, sizeof scratch);
  if (size > 0) {
    output_append(&process->output, process->flags & SPAWN_PTY ? RECORD_PTY : RECORD_STDOUT + index, scratch, size);
    trim_output(process);
  } else if (size == 0 || errno != EAGAIN) {
    loop_close(&process->sources[index]);
  }
  return size;
}

static void on_output(void *owner, int fd) {
  struct process *process = owner;
  read_output(process, fd == process->sources[1]);
}

static void on_drain(void *owner, int fd) {
  if (read(fd, scratch, sizeof scratch) == 0) loop_close(&((struct drain *)owner)->fd);
}

// Takes what the command wrote before it exited, without waiting for children that share the pipe.
static void collect_last_output(struct process *process, int index) {
  int *fd = &process->sources[index];
  int left = MAX_TERMINAL_BACKLOG_BYTES;
  if (*fd >= 0 && !(process->flags & SPAWN_PTY)) ioctl(*fd, FIONREAD, &left);
  for (ssize_t size; *fd >= 0 && left > 0 && (size = read_output(process, index)) > 0;) left -= size;

  if (*fd < 0 || process->flags & SPAWN_PTY) return loop_close(fd);
  struct drain *drain = allocate(sizeof *drain);
  *drain = (struct drain){.next = drains, .fd = *fd};
  drains = drain;
  *fd = -1;
}

static void finish(struct process *process) {
  collect_last_output(process, 0);
  collect_last_output(process, 1);
  loop_close(&process->input);
  buffer_free(&process->description);
  if (process->wait_status != 0 && cgroups_oom_kills() > process->oom_kills_at_start) {
    process->exit_flags |= EXIT_OUT_OF_MEMORY;
  }
  process->exited = true;
  process->exited_at_ms = now_ms();
}

void processes_reaped(pid_t pid, int wait_status) {
  for (struct process *process = processes; process; process = process->next) {
    if (process->pid != pid || process->reaped) continue;
    process->reaped = true;
    process->wait_status = wait_status;
  }
}

void processes_stop_clocks(void) {
  if (clocks_stopped_at_ms < 0) clocks_stopped_at_ms = now_ms();
}

void processes_start_clocks(void) {
  if (clocks_stopped_at_ms < 0) return;
  for (struct process *process = processes; process; process = process->next) {
    if (process->deadline_ms != INT64_MAX) process->deadline_ms += now_ms() - clocks_stopped_at_ms;
  }
  clocks_stopped_at_ms = -1;
  loop_wake_at(0);
}

static void enforce_deadline(struct process *process) {
  if (clocks_stopped_at_ms >= 0) return;
  if (now_ms() < process->deadline_ms) return loop_wake_at(process->deadline_ms);
  process->deadline_ms = INT64_MAX;
  process->exit_flags |= EXIT_TIMED_OUT;
  if (process->flags & SPAWN_TIMEOUT_SPARES_CHILDREN) kill(process->pid, SIGKILL);
  else signal_tree(process->pid, SIGKILL);
}

// With too many ended, one goes early: the first to end, of those that a client saw end if there are any.
static const struct process *choose_surplus(void) {
  const struct process *chosen = NULL;
  size_t ended = 0;
  for (const struct process *process = processes; process; process = process->next) {
    if (!process->exited || process->holders > 0) continue;
    ended++;
    bool is_alike = chosen && chosen->exit_delivered == process->exit_delivered;
    if (!chosen || (is_alike ? process->exited_at_ms <= chosen->exited_at_ms : process->exit_delivered)) {
      chosen = process;
    }
  }
  if (ended <= MAX_ENDED) return NULL;
  loop_wake_at(0);
  return chosen;
}

static bool is_forgettable(const struct process *process) {
  if (process->holders > 0) return false;
  if (!process->started) return true;
  if (!process->exit_delivered) return false;
  int64_t forget_at_ms = process->exited_at_ms + KEPT_AFTER_DELIVERY_MS;
  loop_wake_at(forget_at_ms);
  return now_ms() >= forget_at_ms;
}

static void forget(struct process *process) {
  loop_close(&process->input);
  loop_close(&process->sources[0]);
  loop_close(&process->sources[1]);
  while (output_drop_oldest(&process->output, UINT64_MAX)) {}
  buffer_free(&process->description);
  free(process);
}

static void advance(struct process *process) {
  if (process->reaped) {
    finish(process);
    // Followers have had their turn, so they need another.
    return loop_wake_at(0);
  }
  enforce_deadline(process);
  if (pace_offset(process) < process->output.end) return;
  loop_await(process->sources[0], POLLIN, on_output, process);
  loop_await(process->sources[1], POLLIN, on_output, process);
}

void processes_advance(void) {
  const struct process *surplus = choose_surplus();
  for (struct process **link = &processes, *process; (process = *link);) {
    if (process->started && !process->exited) advance(process);
    if (process == surplus || is_forgettable(process)) {
      *link = process->next;
      forget(process);
    } else {
      link = &process->next;
    }
  }
  for (struct drain **link = &drains, *drain; (drain = *link);) {
    if (drain->fd < 0) {
      *link = drain->next;
      free(drain);
    } else {
      loop_await(drain->fd, POLLIN, on_drain, drain);
      link = &drain->next;
    }
  }
}
