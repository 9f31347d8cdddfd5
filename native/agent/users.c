// The image's users and groups, read straight from its files: a static program cannot load name services.
#include <ctype.h>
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

enum { MAX_ID = 65535 };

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

// The same for a group.
static const struct group *find_group(const char *name, gid_t gid) {
  FILE *file = open_table("/etc/group");
  if (!file) return NULL;
  const struct group *entry;
  while ((entry = fgetgrent(file)) && !(name ? strcmp(entry->gr_name, name) == 0 : entry->gr_gid == gid)) {}
  fclose(file);
  return entry;
}

static unsigned take_id(const char *text) {
  char *end;
  unsigned long id = strtoul(text, &end, 10);
  if (!isdigit((unsigned char)text[0]) || *end || id > MAX_ID) worker_fail(FAILED_UNKNOWN_USER);
  return id;
}

// As in an image's USER: a name or a number, which needs no account, and optionally a colon and a group.
struct user take_user(struct reader *request) {
  char *group_text = take_string(request), *name = strsep(&group_text, ":");
  struct user user = {name, "/", 0, 0};
  const struct passwd *entry = find_user(name, 0);
  if (!entry) entry = find_user(NULL, user.uid = take_id(name));
  if (entry) user = (struct user){format("%s", entry->pw_name), format("%s", entry->pw_dir), entry->pw_uid, entry->pw_gid};
  if (!group_text) return user;
  const struct group *group = find_group(group_text, 0);
  user.gid = group ? group->gr_gid : take_id(group_text);
  return user;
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
  const struct group *entry = find_group(NULL, gid);
  return remember(&last, gid, entry ? entry->gr_name : NULL);
}
