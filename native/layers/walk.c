// Moves through a tree one name at a time, within stated limits.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "layers.h"

char place[MAX_PATH_BYTES + 1];
static int depth;

void enter(const char *name) {
  size_t size = strlen(place);
  if (++depth > MAX_DEPTH || size + 1 + strlen(name) > MAX_PATH_BYTES) fail("too_deep");
  place[size] = '/';
  strcpy(place + size + 1, name);
}

void leave(void) {
  depth--;
  *strrchr(place, '/') = '\0';
}

void fail(const char *reason) {
  dprintf(STDERR_FILENO, "%s %.200s: %m\n", reason, place);
  _exit(1);
}

long must(long result) {
  if (result < 0) fail(errno == ENOSPC || errno == EDQUOT ? "no_room" : "failed");
  return result;
}

// Memory runs out only at the limit that `main` sets.
void *allocated(void *memory) {
  if (!memory) fail("too_many");
  return memory;
}

// An array's capacity is the next power of two, so it need not be kept.
void *grow(void *memory, size_t count, size_t size) {
  if (count & (count - 1)) return memory;
  if (count >= MAX_ENTRIES) fail("too_many");
  return allocated(reallocarray(memory, count ? 2 * count : 1, size));
}

int open_folder(int parent, const char *name) {
  return must(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_NOATIME));
}

int open_file(int parent, const char *name) {
  return must(openat(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOATIME));
}

void add_names(struct names *to, int folder) {
  DIR *listing = fdopendir(open_folder(folder, "."));
  if (!listing) fail("failed");
  for (struct dirent *entry; (errno = 0, entry = readdir(listing));) {
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
    to->names = grow(to->names, to->count, sizeof *to->names);
    to->names[to->count++] = allocated(strdup(entry->d_name));
  }
  if (errno) fail("failed");
  closedir(listing);
}

static int by_name(const void *a, const void *b) {
  return strcmp(*(char *const *)a, *(char *const *)b);
}

void sort_names(struct names *names) {
  if (names->count == 0) return;
  qsort(names->names, names->count, sizeof *names->names, by_name);
  size_t kept = 1;
  for (size_t i = 1; i < names->count; i++) {
    if (strcmp(names->names[i], names->names[kept - 1]) == 0) free(names->names[i]);
    else names->names[kept++] = names->names[i];
  }
  names->count = kept;
}

void free_names(struct names *names) {
  for (size_t i = 0; i < names->count; i++) free(names->names[i]);
  free(names->names);
}

bool is_whiteout(mode_t mode, dev_t device) {
  return S_ISCHR(mode) && device == 0;
}

bool is_opaque(int folder) {
  char value;
  return fgetxattr(folder, OPAQUE_ATTRIBUTE, &value, 1) == 1 && value == 'y';
}

size_t list_attributes(int fd, char *names, size_t capacity) {
  size_t size = must(flistxattr(fd, names, capacity)), kept = 0;
  for (size_t at = 0, length; at < size; at += length) {
    const char *name = names + at;
    length = strlen(name) + 1;
    bool is_own = strncmp(name, "user.", 5) == 0 || strncmp(name, "system.posix_acl_", 17) == 0 ||
                  strcmp(name, "security.capability") == 0;
    if (!is_own) continue;
    memmove(names + kept, name, length);
    kept += length;
  }
  return kept;
}
