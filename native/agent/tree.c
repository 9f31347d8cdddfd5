#include "tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bytes.h"

enum { MAX_PASSES = 64 };

static bool contains(const struct buffer *members, pid_t pid) {
  const pid_t *pids = (const pid_t *)members->bytes;
  for (size_t i = 0; i < members->size / sizeof pid; i++) {
    if (pids[i] == pid) return true;
  }
  return false;
}

bool read_kin(pid_t pid, pid_t *parent, pid_t *session) {
  char path[32], text[256] = {0};
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  // The program's name comes first, and may itself hold brackets.
  const char *fields = read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
  close(fd);
  return fields && sscanf(fields, ") %*c %d %*d %d", parent, session) == 2;
}

static bool belongs(pid_t pid, pid_t leader, const struct buffer *members) {
  pid_t parent, session;
  return read_kin(pid, &parent, &session) && (session == leader || contains(members, parent));
}

// Stops each new member, so that it can neither fork nor leave orphans unseen. Says whether there was one.
static bool stop_new_members(pid_t leader, struct buffer *members) {
  size_t known = members->size;
  DIR *table = opendir("/proc");
  if (!table) return false;
  for (struct dirent *entry; (entry = readdir(table));) {
    pid_t pid = atoi(entry->d_name);
    if (pid <= 1 || contains(members, pid) || !belongs(pid, leader, members)) continue;
    kill(pid, SIGSTOP);
    put_raw(members, &pid, sizeof pid);
  }
  closedir(table);
  return members->size > known;
}

void signal_tree(pid_t leader, int signal) {
  struct buffer members = {0};
  put_raw(&members, &leader, sizeof leader);
  kill(-leader, SIGSTOP);
  for (int pass = 0; pass < MAX_PASSES && stop_new_members(leader, &members); pass++) {}

  const pid_t *pids = (const pid_t *)members.bytes;
  size_t count = members.size / sizeof leader;
  for (size_t i = 0; i < count; i++) kill(pids[i], signal);
  for (size_t i = count; i > 0 && signal != SIGKILL; i--) kill(pids[i - 1], SIGCONT);
  kill(-leader, signal == SIGKILL ? SIGKILL : SIGCONT);
  buffer_free(&members);
}
