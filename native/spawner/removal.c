// Steps that clear up after a sandbox. What is already gone is no failure.
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "steps.h"

enum { MAX_EXIT_WAIT_US = 60 * 1000 * 1000, MAX_PAUSE_US = 100 * 1000, MAX_OPEN_FOLDERS = 8 };

static void kill_members(const char *cgroup) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/cgroup.procs", cgroup);
  FILE *members = fopen(path, "re");
  if (!members) return;
  // A process outside our PID namespace is listed as 0.
  for (pid_t pid; fscanf(members, "%d", &pid) == 1;) {
    if (pid > 0) kill(pid, SIGKILL);
  }
  fclose(members);
}

void step_remove_cgroup(char **args) {
  for (long waited = 0, pause = 2000; rmdir(args[0]) < 0 && errno != ENOENT && errno != ENODEV; waited += pause) {
    if (errno != EBUSY || waited > MAX_EXIT_WAIT_US) fail("remove");
    kill_members(args[0]);
    usleep(pause);
    if (pause < MAX_PAUSE_US) pause *= 2;
  }
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place) {
  (void)status;
  (void)type;
  (void)place;
  return remove(path);
}

void step_remove(char **args) {
  if (nftw(args[0], remove_one, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) < 0 && errno != ENOENT) fail("remove");
}
