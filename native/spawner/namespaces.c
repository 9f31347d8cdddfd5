// The step that makes a sandbox's user namespace, and the network namespace that it owns.
#include <fcntl.h>
#include <linux/securebits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "steps.h"

void keep_capabilities(int keep) {
  must(prctl(PR_SET_SECUREBITS, keep ? SECBIT_NO_SETUID_FIXUP : 0), "set securebits");
}

static _Noreturn void hold_namespace(uid_t owner, int parent) {
  // The kernel counts inotify watches, pending signals and more against the namespace's owner.
  // With an owner of its own, one sandbox cannot use up what the others need.
  keep_capabilities(1);
  must(setresgid(owner, owner, owner), "change group");
  must(setresuid(owner, owner, owner), "change user");
  must(unshare(CLONE_NEWUSER | CLONE_NEWNET), "make the namespaces");
  // Seccomp forbids nested namespaces too. They would hand out every capability.
  write_text("/proc/sys/user/max_user_namespaces", 0, "0");
  char signal = 0;
  must(write(parent, &signal, 1), "report");
  _exit(read(parent, &signal, 1) != 0);
}

static void map_ids(pid_t holder, const char *map, char **args) {
  char path[64], line[64];
  snprintf(path, sizeof path, "/proc/%d/%s", holder, map);
  snprintf(line, sizeof line, "0 %s %s", args[2], args[3]);
  write_text(path, 0, line);
}

static void pin(pid_t holder, const char *kind, const char *path) {
  char source[64];
  snprintf(source, sizeof source, "/proc/%d/ns/%s", holder, kind);
  write_text(path, O_CREAT | O_EXCL, "");
  must(mount(source, path, NULL, MS_BIND, NULL), "pin a namespace");
}

void step_namespaces(char **args) {
  int link[2];
  must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link), "make a socket pair");
  pid_t holder = must(fork(), "fork");
  close(link[holder == 0 ? 0 : 1]);
  if (holder == 0) hold_namespace(number(args[2]), link[1]);

  char signal;
  if (read(link[0], &signal, 1) != 1) _exit(1);
  map_ids(holder, "uid_map", args);
  map_ids(holder, "gid_map", args);
  pin(holder, "user", args[0]);
  pin(holder, "net", args[1]);
  close(link[0]);
  must(waitpid(holder, NULL, 0), "wait");
}
