// The image's users and groups, read straight from its files: a static program cannot load name services.
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker.h"

// A pipe or a device in a table's place would never end.
static FILE *open_table(const char *path) {
  struct stat status;
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (fd < 0) return NULL;
  FILE *file = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? fdopen(fd, "r") : NULL;
  // Until it has sought once, the C library asks the kernel for its position at every line.
  if (file) rewind(file);
  else close(fd);
  return file;
}

// Looks for `name`, or for `uid` if there is no name.
static const struct passwd *find_user(const char *name, uid_t uid) {
  FILE *file = open_table("/etc/passwd");
  if (!file) return NULL;
  const struct passwd *entry;
  while ((entry = fgetpwent(file)) && !(name ? strcmp(entry->pw_name, name) == 0 : entry->pw_uid == uid)) {}
  fclose(file);
  return entry;
}

struct user take_user(struct reader *request) {
  char *name = take_string(request);
  const struct passwd *entry = find_user(name, 0);
  if (!entry) worker_fail(FAILED_UNKNOWN_USER);
  return (struct user){name, format("%s", entry->pw_dir), entry->pw_uid, entry->pw_gid};
}

char *take_path(struct reader *request, const struct user *user) {
  char *path = take_string(request);
  if (request->failed) worker_fail(EPROTO);
  return path[0] == '/' ? path : format("%s/%s", user->home, path);
}

void become_user(const struct user *user) {
  struct buffer gids = {0};
  put_u32(&gids, user->gid);
  FILE *file = open_table("/etc/group");
  for (const struct group *entry; file && (entry = fgetgrent(file));) {
    for (char **member = entry->gr_mem; *member; member++) {
      if (strcmp(*member, user->name) == 0) put_u32(&gids, entry->gr_gid);
    }
  }
  if (file) fclose(file);
  or_fail(setgroups(gids.size / sizeof(gid_t), (const gid_t *)gids.bytes));
  or_fail(setgid(user->gid));
  or_fail(setuid(user->uid));
}

// A folder's files mostly share an owner, so the last answer is kept.
struct last_name {
  unsigned id;
  char text[64];
};

static const char *remember(struct last_name *last, unsigned id, const char *name) {
  last->id = id;
  if (name) snprintf(last->text, sizeof last->text, "%s", name);
  else snprintf(last->text, sizeof last->text, "%u", id);
  return last->text;
}

const char *user_name(uid_t uid) {
  static struct last_name last;
  if (last.text[0] && last.id == uid) return last.text;
  const struct passwd *entry = find_user(NULL, uid);
  return remember(&last, uid, entry ? entry->pw_name : NULL);
}

const char *group_name(gid_t gid) {
  static struct last_name last;
  if (last.text[0] && last.id == gid) return last.text;
  FILE *file = open_table("/etc/group");
  const struct group *entry = NULL;
  while (file && (entry = fgetgrent(file)) && entry->gr_gid != gid) {}
  if (file) fclose(file);
  return remember(&last, gid, entry ? entry->gr_name : NULL);
}
