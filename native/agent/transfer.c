// Reads and writes the contents of files.
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "worker.h"

// A pipe or a device could block for ever, or never end.
static int open_regular(const char *path, int flags, struct stat *status) {
  int fd = open(path, flags | O_NONBLOCK | O_NOCTTY, 0644);
  if (fd < 0) worker_fail(errno == ENXIO ? FAILED_NOT_REGULAR : errno);
  or_fail(fstat(fd, status));
  if (!S_ISREG(status->st_mode)) worker_fail(S_ISDIR(status->st_mode) ? EISDIR : FAILED_NOT_REGULAR);
  return fd;
}

// Sends the file's size, then the range that was asked for.
void serve_read(const struct user *user, struct reader *request) {
  static uint8_t chunk[CHUNK_BYTES];
  struct stat status;
  int fd = open_regular(take_path(request, user), O_RDONLY, &status);
  uint64_t start = take_u64(request), left = take_u64(request), size = status.st_size;
  if (start) or_fail(lseek(fd, start, SEEK_SET));
  worker_emit(&size, sizeof size);
  for (size_t count; left > 0; left -= count) {
    count = or_fail(read(fd, chunk, left < sizeof chunk ? left : sizeof chunk));
    if (count == 0) break;
    worker_emit(chunk, count);
  }
  worker_finish(NULL);
}

static void replace_metadata(int fd, struct reader *pairs) {
  static char names[XATTR_LIST_MAX];
  ssize_t size = flistxattr(fd, names, sizeof names);
  for (ssize_t at = 0; at < size; at += strlen(names + at) + 1) {
    if (strncmp(names + at, METADATA_PREFIX, strlen(METADATA_PREFIX)) == 0) or_fail(fremovexattr(fd, names + at));
  }
  for (char *key; *(key = take_string(pairs));) {
    struct reader value = take_bytes(pairs);
    or_fail(fsetxattr(fd, format(METADATA_PREFIX "%s", key), value.at, value.left, 0));
  }
}

bool write_all(int fd, struct reader data) {
  for (ssize_t size; data.left > 0; data.at += size, data.left -= size) {
    if ((size = write(fd, data.at, data.left)) < 0) return false;
  }
  return true;
}

// Writes in place, as an editor inside would, so that watchers, hard links and modes all carry on.
void serve_write(const struct user *user, struct reader *request) {
  char *path = take_path(request, user);
  make_parents(path, user);
  struct stat status;
  int fd = open_regular(path, O_WRONLY | O_CREAT, &status);
  if (status.st_uid != user->uid || status.st_gid != user->gid) or_fail(fchown(fd, user->uid, user->gid));
  replace_metadata(fd, request);
  if (status.st_size > 0) or_fail(ftruncate(fd, 0));

  for (struct reader data; worker_receive(&data) == FRAME_DATA;) {
    if (!write_all(fd, data)) worker_fail(errno);
  }
  or_fail(close(fd));
  struct buffer result = {0};
  put_string(&result, path);
  worker_finish(&result);
}
