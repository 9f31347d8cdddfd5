// Describes files and lists folders.
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "worker.h"

// These keep an entry well inside one message.
enum { MAX_ATTRIBUTE_BYTES = 4096, MAX_METADATA_BYTES = 16 * 1024, MAX_ENTRY_BYTES = 32 * 1024 };

// Pairs of a key and a value, ended by an empty key.
static void put_metadata(struct buffer *to, const char *path) {
  static char names[XATTR_LIST_MAX], value[MAX_ATTRIBUTE_BYTES];
  size_t limit = to->size + MAX_METADATA_BYTES, prefix = strlen(METADATA_PREFIX);
  ssize_t size = listxattr(path, names, sizeof names);
  for (ssize_t at = 0; at < size && to->size < limit; at += strlen(names + at) + 1) {
    const char *name = names + at;
    if (strncmp(name, METADATA_PREFIX, prefix) != 0 || !name[prefix]) continue;
    ssize_t value_size = getxattr(path, name, value, sizeof value);
    if (value_size < 0) continue;
    put_string(to, name + prefix);
    put_bytes(to, value, value_size);
  }
  put_string(to, "");
}

bool put_entry(struct buffer *to, const char *path) {
  struct stat own, target;
  if (lstat(path, &own) < 0) return false;
  char link[PATH_MAX] = "";
  target = own;
  if (S_ISLNK(own.st_mode) && (stat(path, &target) < 0 || !realpath(path, link))) {
    ssize_t size = readlink(path, link, sizeof link - 1);
    link[size < 0 ? 0 : size] = '\0';
  }
  put_string(to, path);
  put_u32(to, own.st_mode);
  put_u32(to, target.st_mode);
  put_u64(to, own.st_size);
  put_u64(to, (uint64_t)own.st_mtim.tv_sec * 1000 + own.st_mtim.tv_nsec / 1000000);
  put_string(to, user_name(own.st_uid));
  put_string(to, group_name(own.st_gid));
  put_string(to, link);
  put_metadata(to, path);
  return true;
}

void serve_stat(const struct user *user, struct reader *request) {
  struct buffer entry = {0};
  if (!put_entry(&entry, take_path(request, user))) worker_fail(errno);
  worker_finish(&entry);
}

static int is_child(const struct dirent *entry) {
  return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

// Depth first, in name order, and never through a link.
static int list(const char *folder, uint32_t depth, describer *describe, struct buffer *batch) {
  struct dirent **children;
  int count = scandir(folder, &children, is_child, alphasort);
  for (int i = 0; i < count; i++) {
    char *path = format("%s/%s", folder, children[i]->d_name);
    describe(batch, path);
    if (batch->size > CHUNK_BYTES - MAX_ENTRY_BYTES) {
      worker_emit(batch->bytes, batch->size);
      batch->size = 0;
    }
    struct stat child;
    bool descends = depth > 1 && lstat(path, &child) == 0 && S_ISDIR(child.st_mode);
    // A folder whose storage has failed must not look empty.
    if (descends && list(path, depth - 1, describe, batch) < 0 && errno == EIO) worker_fail(EIO);
    free(path);
    free(children[i]);
  }
  if (count >= 0) free(children);
  return count;
}

void finish_with_listing(const char *folder, uint32_t depth, describer *describe) {
  struct buffer batch = {0};
  or_fail(list(folder, depth, describe, &batch));
  if (batch.size) worker_emit(batch.bytes, batch.size);
  worker_finish(NULL);
}

void serve_list_folder(const struct user *user, struct reader *request) {
  char *folder = take_path(request, user);
  finish_with_listing(folder, take_u32(request), put_entry);
}
