// Looks names up through several layers, by overlayfs's rules.
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "layers.h"

struct stack open_stack(char **layers, int count) {
  errno = E2BIG;
  if (count < 0 || count > MAX_LAYERS) fail("failed");
  struct stack stack = {.count = count};
  for (int i = 0; i < count; i++) stack.parts[i] = (struct part){open_folder(AT_FDCWD, layers[i]), layers[i]};
  return stack;
}

void close_stack(struct stack *stack) {
  for (int i = 0; i < stack->count; i++) close(stack->parts[i].folder);
}

void add_stack_names(struct names *to, const struct stack *stack) {
  for (int i = 0; i < stack->count; i++) add_names(to, stack->parts[i].folder);
}

static bool has(const struct part *part, const char *name, struct stat *status) {
  int result = fstatat(part->folder, name, status, AT_SYMLINK_NOFOLLOW);
  return !(result < 0 && errno == ENOENT) && must(result) == 0;
}

struct found look_up(const struct stack *stack, const char *name) {
  struct found entry = {0};
  for (int i = 0; i < stack->count && !entry.in; i++) {
    if (has(&stack->parts[i], name, &entry.status)) entry.in = &stack->parts[i];
  }
  return entry;
}

// A socket is of no use without the process that listened on it, so no layer keeps one.
bool is_visible(struct found entry) {
  return entry.in && !is_whiteout(entry.status.st_mode, entry.status.st_rdev) && !S_ISSOCK(entry.status.st_mode);
}

bool descend(const struct stack *stack, const char *name, struct stack *child) {
  child->count = 0;
  for (int i = 0; i < stack->count; i++) {
    struct stat status;
    if (!has(&stack->parts[i], name, &status)) continue;
    if (!S_ISDIR(status.st_mode)) return true;
    int folder = open_folder(stack->parts[i].folder, name);
    child->parts[child->count++] = (struct part){folder, stack->parts[i].layer};
    if (is_opaque(folder)) return true;
  }
  return false;
}
