// The step that saves a VM's memory. That is a private mapping of a file, so it is the file with the VMM's own pages
// laid over it, and the kernel says which those are. A migration would have to read every page to find out.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "steps.h"

enum { PAGE = 4096, CHUNK_PAGES = 256, CHUNK = PAGE * CHUNK_PAGES };

struct source {
  int file, page_map, memory;
  uint64_t address;
};

static char chunk[CHUNK];

static int open_in_process(const char *pid, const char *name, const char *rest) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/proc/%s/%s%s", pid, name, rest);
  return must(open(path, O_RDONLY | O_CLOEXEC), "find the VMM");
}

static uint64_t address_of(const char *pid, const char *mapped) {
  FILE *maps = fdopen(open_in_process(pid, "maps", ""), "r");
  for (char line[512], path[256]; maps && fgets(line, sizeof line, maps);) {
    uint64_t start, offset;
    // The path is followed by "(deleted)" once the snapshot is.
    if (sscanf(line, "%lx-%*x %*s %lx %*s %*s %255s", &start, &offset, path) != 3) continue;
    if (strcmp(path, mapped) == 0) return start - offset;
  }
  errno = ENOENT;
  fail("find the guest's memory");
}

static void read_whole(int fd, void *into, size_t size, uint64_t at) {
  errno = EIO;
  if (pread(fd, into, size, at) != (ssize_t)size) fail("read");
}

// Present or swapped, and not the file's.
static bool is_private(uint64_t entry) {
  return entry >> 62 && !(entry >> 61 & 1);
}

static bool is_zero(const char *page) {
  return page[0] == 0 && memcmp(page, page + 1, PAGE - 1) == 0;
}

// Returns false if it is all zeros.
static bool read_chunk(const struct source *source, off_t at) {
  uint64_t entries[CHUNK_PAGES];
  read_whole(source->page_map, entries, sizeof entries, (source->address + at) / PAGE * sizeof *entries);
  off_t data = lseek(source->file, at, SEEK_DATA);
  bool has_data = data >= 0 && data < at + CHUNK;
  if (has_data) read_whole(source->file, chunk, CHUNK, at);
  else memset(chunk, 0, CHUNK);
  for (size_t first = 0, end; first < CHUNK_PAGES; first = end + 1) {
    for (end = first; end < CHUNK_PAGES && is_private(entries[end]);) end++;
    if (end == first) continue;
    read_whole(source->memory, chunk + first * PAGE, (end - first) * PAGE, source->address + at + first * PAGE);
    has_data = true;
  }
  return has_data;
}

static void write_chunk(int copy, off_t at, uint64_t reserve_bytes) {
  require_room(copy, reserve_bytes + CHUNK);
  for (size_t first = 0, end; first < CHUNK; first = end + PAGE) {
    for (end = first; end < CHUNK && !is_zero(chunk + end);) end += PAGE;
    while (first < end) first += must(pwrite(copy, chunk + first, end - first, at + first), "write");
  }
}

void step_save_memory(char **args) {
  // The VMM cannot change its mounts, so this is the file that it was given.
  struct source source = {open_in_process(args[1], "root", args[2]), open_in_process(args[1], "pagemap", ""),
                          open_in_process(args[1], "mem", ""), address_of(args[1], args[2])};
  off_t size = must(lseek(source.file, 0, SEEK_END), "measure");
  int copy = must(open(args[0], O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644), "create");
  must(ftruncate(copy, size), "size the copy");
  for (off_t at = 0; at < size; at += CHUNK) {
    if (read_chunk(&source, at)) write_chunk(copy, at, number(args[3]));
  }
  close(copy);
}
