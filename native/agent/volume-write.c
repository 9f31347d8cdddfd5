// Writes a file in a volume, whole or not at all: a draft beside it takes its name at the end.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "volume.h"

// A cancelled worker is killed, so its draft needs another process to remove it.
static pid_t start_sweeper(const char *draft) {
  int ends[2];
  or_fail(pipe(ends));
  pid_t sweeper = or_fail(fork());
  if (sweeper > 0) return sweeper;
  close(AGENT_FD);
  close(ends[1]);
  if (read(ends[0], &(char){0}, 1) == 0) unlink(draft);
  _exit(0);
}

// Returns false, with errno set, if it fails.
static bool fill(int fd, struct attributes attributes, struct stat *status) {
  for (struct reader data; worker_receive(&data) == FRAME_DATA;) {
    if (!write_all(fd, data)) return false;
  }
  return fchown(fd, attributes.uid, attributes.gid) == 0 && fchmod(fd, attributes.mode) == 0 && fsync(fd) == 0 &&
         fstat(fd, status) == 0;
}

static int rename_unless_taken(const char *draft, const char *path) {
  if (renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) == 0) return 0;
  if (errno != EINVAL && errno != ENOSYS) return -1;
  // The file system cannot do it in one step.
  struct stat existing;
  if (lstat(path, &existing) == 0) errno = EEXIST;
  return errno == ENOENT ? rename(draft, path) : -1;
}

// Refuses now what the rename would refuse after the whole upload. A file that is replaced passes on its attributes.
static struct attributes fallback_for(const char *path, bool is_forced, const struct user *user) {
  struct stat old;
  if (lstat(path, &old) < 0) {
    if (errno != ENOENT) worker_fail(errno);
  } else if (!is_forced) {
    worker_fail(EEXIST);
  } else if (S_ISDIR(old.st_mode)) {
    worker_fail(EISDIR);
  } else if (S_ISREG(old.st_mode)) {
    return (struct attributes){old.st_uid, old.st_gid, old.st_mode & ACCESSPERMS};
  }
  return (struct attributes){user->uid, user->gid, 0644};
}

void serve_volume_write(const struct user *user, struct reader *request) {
  char *path = take_path(request, user);
  bool is_forced = take_u8(request);
  struct attributes wanted = take_attributes(request);
  struct attributes attributes = filled_from(wanted, fallback_for(path, is_forced, user));
  make_parents_for(path, attributes);
  // The draft then has a short name, and stays ours to remove if a sandbox moves its folder.
  or_fail(chdir(parent_of(path)));

  uint64_t unique;
  or_fail(getrandom(&unique, sizeof unique, 0));
  char *draft = format(".glovebox-upload-%016" PRIx64, unique);
  pid_t sweeper = start_sweeper(draft);
  int fd = or_fail(open(draft, O_WRONLY | O_CREAT | O_EXCL, 0600));
  struct stat status;
  int failure = fill(fd, attributes, &status) ? 0 : errno;
  if (close(fd) < 0 && !failure) failure = errno;
  if (!failure && (is_forced ? rename(draft, path) : rename_unless_taken(draft, path)) < 0) failure = errno;
  // Not left to the sweeper, so that the space is free by the time that the caller hears.
  if (failure) unlink(draft);
  kill(sweeper, SIGKILL);
  if (failure) worker_fail(failure);

  sync_parent(path);
  // The rename changed its ctime. If a sandbox has moved it already, what it was will do.
  struct stat renamed;
  struct buffer result = {0};
  put_status(&result, path, lstat(path, &renamed) == 0 ? &renamed : &status);
  worker_finish(&result);
}
