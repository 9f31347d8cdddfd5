// Makes, moves and removes files and folders.
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker.h"

enum { MAX_OPEN_FOLDERS = 64 };

// In a bucket even a change to the same owner is a request, which some servers refuse for a folder.
int give_owner(const char *path, uid_t uid, gid_t gid) {
  struct stat status;
  if (lstat(path, &status) < 0) return -1;
  bool has_it = (uid == (uid_t)-1 || uid == status.st_uid) && (gid == (gid_t)-1 || gid == status.st_gid);
  return has_it ? 0 : lchown(path, uid, gid);
}

static int make_folder(const char *path, const struct user *owner) {
  return mkdir(path, 0755) < 0 ? -1 : give_owner(path, owner->uid, owner->gid);
}

void make_parents(char *path, const struct user *owner) {
  for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
    *slash = '\0';
    if (make_folder(path, owner) < 0 && errno != EEXIST) worker_fail(errno);
    *slash = '/';
  }
}

static _Noreturn void finish_with_entry(const char *path) {
  struct buffer entry = {0};
  if (!put_entry(&entry, path)) worker_fail(errno);
  worker_finish(&entry);
}

void serve_make_folder(const struct user *user, struct reader *request) {
  char *path = take_path(request, user);
  struct stat existing;
  if (stat(path, &existing) == 0) worker_fail(S_ISDIR(existing.st_mode) ? EEXIST : ENOTDIR);
  make_parents(path, user);
  or_fail(make_folder(path, user));
  finish_with_entry(path);
}

// Overlayfs cannot rename a folder that came with the image, and nothing can be renamed across mounts.
// Both need a copy that keeps owners, links and attributes, which is the image's `mv`'s job.
static void move_by_copying(const char *source, const char *destination) {
  pid_t child = or_fail(fork());
  if (child == 0) {
    execl("/bin/mv", "mv", "-fT", "--", source, destination, NULL);
    _exit(1);
  }
  int status;
  if (waitpid(child, &status, 0) < 0 || status != 0) worker_fail(EXDEV);
}

void serve_move(const struct user *user, struct reader *request) {
  char *source = take_path(request, user), *destination = take_path(request, user);
  struct stat existing;
  or_fail(lstat(source, &existing));
  make_parents(destination, user);
  if (rename(source, destination) < 0) {
    if (errno != EXDEV) worker_fail(errno);
    move_by_copying(source, destination);
  }
  finish_with_entry(destination);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place) {
  (void)status;
  (void)type;
  (void)place;
  return remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

void remove_tree(const char *path) {
  if (nftw(path, remove_one, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) < 0 && errno != ENOENT) worker_fail(errno);
}

void serve_remove(const struct user *user, struct reader *request) {
  remove_tree(take_path(request, user));
  worker_finish(NULL);
}
