// Describes and changes what is in a volume. The volume is the worker's root, so no link and no ".." leaves it.
//
// A volume may be a FUSE file system, so nothing here needs more than POSIX.
#include "volume.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

// The templates' user.
enum { DEFAULT_ID = 1000 };

struct user enter_volume(struct reader *request) {
  char *root = take_string(request);
  if (request->failed) worker_fail(EPROTO);
  or_fail(chroot(root));
  or_fail(chdir("/"));
  umask(0);
  return (struct user){.name = "", .home = "", .uid = DEFAULT_ID, .gid = DEFAULT_ID};
}

struct attributes take_attributes(struct reader *request) {
  struct attributes wanted;
  wanted.uid = take_u32(request);
  wanted.gid = take_u32(request);
  wanted.mode = take_u32(request);
  if (request->failed) worker_fail(EPROTO);
  return wanted;
}

struct attributes filled_from(struct attributes wanted, struct attributes fallback) {
  return (struct attributes){
      .uid = wanted.uid == NOT_GIVEN ? fallback.uid : wanted.uid,
      .gid = wanted.gid == NOT_GIVEN ? fallback.gid : wanted.gid,
      .mode = wanted.mode == NOT_GIVEN ? fallback.mode : wanted.mode,
  };
}

void make_parents_for(char *path, struct attributes child) {
  make_parents(path, &(struct user){.uid = child.uid, .gid = child.gid});
}

// Only for a file or a folder.
static void sync_entry(const char *path) {
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  // A sandbox may have removed it since, and a file system need not sync folders.
  if (fd < 0 ? errno != ENOENT : fsync(fd) < 0 && errno != EINVAL) worker_fail(errno);
  if (fd >= 0) close(fd);
}

char *parent_of(const char *path) {
  return dirname(format("%s", path));
}

void sync_parent(const char *path) {
  sync_entry(parent_of(path));
}

static void put_time(struct buffer *to, struct timespec time) {
  put_u64(to, (uint64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000);
}

void put_status(struct buffer *to, const char *path, const struct stat *status) {
  char target[PATH_MAX];
  ssize_t target_size = S_ISLNK(status->st_mode) ? readlink(path, target, sizeof target) : 0;
  put_string(to, path);
  put_u32(to, status->st_mode);
  put_u32(to, status->st_uid);
  put_u32(to, status->st_gid);
  put_u64(to, status->st_size);
  put_time(to, status->st_atim);
  put_time(to, status->st_mtim);
  put_time(to, status->st_ctim);
  put_bytes(to, target, target_size < 0 ? 0 : target_size);
}

static _Noreturn void finish_with_status(const char *path) {
  struct stat status;
  struct buffer result = {0};
  or_fail(lstat(path, &status));
  put_status(&result, path, &status);
  worker_finish(&result);
}

void serve_volume_stat(const struct user *user, struct reader *request) {
  finish_with_status(take_path(request, user));
}

// Only what was removed meanwhile may be missing from a listing.
static bool put_child(struct buffer *to, const char *path) {
  struct stat status;
  bool exists = lstat(path, &status) == 0;
  if (exists) put_status(to, path, &status);
  else if (errno != ENOENT && errno != ENOTDIR) worker_fail(errno);
  return exists;
}

void serve_volume_list(const struct user *user, struct reader *request) {
  char *folder = take_path(request, user);
  finish_with_listing(folder, take_u32(request), put_child);
}

// The mode comes last, since a new owner clears the set-id bits.
static void apply(const char *path, struct attributes wanted) {
  struct stat status;
  or_fail(give_owner(path, wanted.uid, wanted.gid));
  or_fail(lstat(path, &status));
  if (wanted.mode != NOT_GIVEN && wanted.mode != (status.st_mode & ALLPERMS)) or_fail(chmod(path, wanted.mode));
}

void serve_volume_make_folder(const struct user *user, struct reader *request) {
  char *path = take_path(request, user);
  bool is_forced = take_u8(request);
  struct attributes wanted = take_attributes(request);
  struct attributes full = filled_from(wanted, (struct attributes){user->uid, user->gid, 0755});
  if (is_forced) make_parents_for(path, full);
  struct stat existing;
  if (mkdir(path, full.mode & ACCESSPERMS) == 0) wanted = (struct attributes){full.uid, full.gid, wanted.mode};
  else if (errno != EEXIST) worker_fail(errno);
  else if (!is_forced || lstat(path, &existing) < 0 || !S_ISDIR(existing.st_mode)) worker_fail(EEXIST);
  apply(path, wanted);
  sync_entry(path);
  sync_parent(path);
  finish_with_status(path);
}

void serve_volume_change(const struct user *user, struct reader *request) {
  char *path = take_path(request, user);
  struct attributes wanted = take_attributes(request);
  struct stat status;
  or_fail(lstat(path, &status));
  if (S_ISLNK(status.st_mode) && wanted.mode != NOT_GIVEN) worker_fail(FAILED_IS_LINK);
  apply(path, wanted);
  if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) sync_entry(path);
  finish_with_status(path);
}

void serve_volume_remove(const struct user *user, struct reader *request) {
  char *path = take_path(request, user);
  if (strcmp(path, "/") == 0) worker_fail(EBUSY);
  struct stat status;
  or_fail(lstat(path, &status));
  remove_tree(path);
  sync_parent(path);
  worker_finish(NULL);
}
