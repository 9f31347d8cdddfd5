// Lists the entries that differ between two stacks, in anything but their times.
// Each record is A, M or D, then d for a folder, l for a link or f, then the path and a NUL.
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "layers.h"

// The server holds the list in memory.
enum { MAX_OUTPUT_BYTES = 32 * 1024 * 1024 };

static FILE *output;
static long changes_left, output_bytes;
static char bytes[2][XATTR_SIZE_MAX];

static void record(char change, mode_t mode) {
  char type = S_ISDIR(mode) ? 'd' : S_ISLNK(mode) ? 'l' : 'f';
  output_bytes += must(fprintf(output, "%c%c%s%c", change, type, place, '\0'));
  if (output_bytes > MAX_OUTPUT_BYTES) fail("too_long");
  changes_left--;
}

static bool holds_same(ssize_t first_size, ssize_t second_size) {
  return first_size == second_size && memcmp(bytes[0], bytes[1], must(first_size)) == 0;
}

static off_t next_data(int file, off_t at, off_t size) {
  off_t found = lseek(file, at, SEEK_DATA);
  return found < 0 && errno == ENXIO ? size : must(found);
}

static bool has_same_data(int a, int b, off_t size) {
  for (off_t at = 0; at < size; at += sizeof *bytes) {
    off_t in_a = next_data(a, at, size), in_b = next_data(b, at, size);
    at = in_a < in_b ? in_a : in_b;
    if (!holds_same(pread(a, bytes[0], sizeof *bytes, at), pread(b, bytes[1], sizeof *bytes, at))) return false;
  }
  return true;
}

static bool has_same_attributes(int a, int b) {
  static char names[XATTR_LIST_MAX];
  size_t size = list_attributes(b, names, sizeof names);
  if (list_attributes(a, names, sizeof names) != size) return false;
  for (const char *name = names; name < names + size; name += strlen(name) + 1) {
    if (!holds_same(fgetxattr(a, name, bytes[0], sizeof *bytes), fgetxattr(b, name, bytes[1], sizeof *bytes))) {
      return false;
    }
  }
  return true;
}

static bool is_same(struct found first, struct found second, const char *name) {
  const struct stat *a = &first.status, *b = &second.status;
  int in_a = first.in->folder, in_b = second.in->folder;
  if (strcmp(first.in->layer, second.in->layer) == 0) return true;
  if (a->st_mode != b->st_mode || a->st_uid != b->st_uid || a->st_gid != b->st_gid) return false;
  if (S_ISLNK(a->st_mode)) {
    return holds_same(readlinkat(in_a, name, bytes[0], PATH_MAX), readlinkat(in_b, name, bytes[1], PATH_MAX));
  }
  if (S_ISCHR(a->st_mode) || S_ISBLK(a->st_mode)) return a->st_rdev == b->st_rdev;
  if (S_ISREG(a->st_mode) && a->st_size != b->st_size) return false;
  int file_a = open_file(in_a, name), file_b = open_file(in_b, name);
  bool same =
      has_same_attributes(file_a, file_b) && (!S_ISREG(a->st_mode) || has_same_data(file_a, file_b, a->st_size));
  close(file_a);
  close(file_b);
  return same;
}

static bool has_layer(const struct stack *stack, const char *layer) {
  for (int i = 0; i < stack->count; i++) {
    if (strcmp(stack->parts[i].layer, layer) == 0) return true;
  }
  return false;
}

// A name that only shared layers have is the same on both sides, so the template is never walked whole.
static void add_unshared_names(struct names *to, const struct stack *stack, const struct stack *other) {
  for (int i = 0; i < stack->count; i++) {
    if (!has_layer(other, stack->parts[i].layer)) add_names(to, stack->parts[i].folder);
  }
}

static void compare_folders(const struct stack *now, const struct stack *then) {
  struct names names = {0};
  add_unshared_names(&names, now, then);
  add_unshared_names(&names, then, now);
  sort_names(&names);
  for (size_t i = 0; i < names.count && changes_left > 0; i++) {
    const char *name = names.names[i];
    struct found is = look_up(now, name), was = look_up(then, name);
    enter(name);
    if (is_visible(is) && !is_visible(was)) record('A', is.status.st_mode);
    else if (is_visible(is) && !is_same(is, was, name)) record('M', is.status.st_mode);
    else if (!is_visible(is) && is_visible(was)) record('D', was.status.st_mode);
    if (is.in && S_ISDIR(is.status.st_mode)) {
      struct stack child_now, child_then;
      descend(now, name, &child_now);
      descend(then, name, &child_then);
      compare_folders(&child_now, &child_then);
      close_stack(&child_now);
      close_stack(&child_then);
    }
    leave();
  }
  free_names(&names);
}

void compare(char **args, int count) {
  int now_count = atoi(args[2]);
  struct stack then = open_stack(args + 3 + now_count, count - 3 - now_count), now = open_stack(args + 3, now_count);
  output = fopen(args[0], "w");
  must(output ? 0 : -1);
  changes_left = atol(args[1]);
  compare_folders(&now, &then);
  must(ferror(output) ? -1 : fclose(output));
}
