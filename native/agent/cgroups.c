#include "cgroups.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int memory_events, first_work_fd, hierarchy_count;

static bool join(int first_fd) {
  for (int fd = first_fd; fd < first_fd + hierarchy_count; fd++) {
    if (write(fd, "0", 1) != 1) return false;
    close(fd);
  }
  return true;
}

bool cgroups_adopt(int first_fd, int hierarchies) {
  memory_events = first_fd;
  hierarchy_count = hierarchies;
  first_work_fd = first_fd + 1 + hierarchies;
  return join(first_fd + 1);
}

bool cgroups_join_work(void) {
  return join(first_work_fd);
}

uint64_t cgroups_oom_kills(void) {
  static const char label[] = "\noom_kill ";
  char text[256] = {0};
  const char *line = pread(memory_events, text, sizeof text - 1, 0) > 0 ? strstr(text, label) : NULL;
  return line ? strtoull(line + sizeof label - 1, NULL, 10) : 0;
}
