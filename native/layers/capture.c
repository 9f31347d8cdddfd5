// Copies the entries of an upper folder whose inode or ctime is not what the last index has.
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "layers.h"

enum { MAX_TICK_NS = 20 * 1000 * 1000 };

static void *changed_inodes;
static int64_t latest_change_ns;

static int by_inode(const void *first, const void *second) {
  uint64_t a = ((const struct node *)first)->facts.inode, b = ((const struct node *)second)->facts.inode;
  return (a > b) - (a < b);
}

static int by_name(const void *name, const void *node) {
  return strcmp(name, ((const struct node *)node)->name);
}

static const struct node *find_child(const struct node *folder, const char *name) {
  if (!folder || folder->facts.child_count == 0) return NULL;
  return bsearch(name, folder->children, folder->facts.child_count, sizeof *folder, by_name);
}

static void match(struct node *folder) {
  for (struct node *node = folder->children; node < folder->children + folder->facts.child_count; node++) {
    const struct facts *now = &node->facts;
    const struct node *before = find_child(folder->before, node->name);
    // A folder that has become opaque hides all that earlier captures copied into it.
    if (before && before->facts.kind == now->kind && (before->facts.is_opaque || !now->is_opaque)) node->before = before;
    // Whiteouts share one inode, whose ctime changes with each new one.
    node->has_changed = !node->before || (now->kind != KIND_WHITEOUT && (before->facts.inode != now->inode ||
                                                                         before->facts.changed_ns != now->changed_ns));
    if (node->has_changed && node->is_linked) allocated(tsearch(node, &changed_inodes, by_inode));
    if (now->changed_ns > latest_change_ns) latest_change_ns = now->changed_ns;
    match(node);
  }
}

// Hard links hold only within a layer, so all of a file's names go together. Returns the bytes to copy.
static uint64_t spread_changes(struct node *folder) {
  uint64_t bytes = 0;
  for (struct node *node = folder->children; node < folder->children + folder->facts.child_count; node++) {
    if (node->is_linked && tfind(node, &changed_inodes, by_inode)) node->has_changed = true;
    bytes += spread_changes(node);
    if (node->has_changed) bytes += node->bytes;
    folder->has_changed |= node->has_changed;
  }
  return bytes;
}

// A write through a mapping moves the ctime only if the page was clean. A lease is refused while there is a writer.
static void clean_mapped_pages(int folder, const char *name) {
  int file = open_file(folder, name);
  if (fcntl(file, F_SETLEASE, F_RDLCK) < 0) {
    must(sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER));
  }
  close(file);
}

static void copy_changes(const struct node *folder, int from, int to) {
  for (uint32_t i = 0; folder->before && i < folder->before->facts.child_count; i++) {
    const char *name = folder->before->children[i].name;
    if (!find_child(folder, name)) write_whiteout(to, name);
  }
  for (const struct node *node = folder->children; node < folder->children + folder->facts.child_count; node++) {
    if (!node->has_changed) continue;
    enter(node->name);
    if (node->facts.kind == KIND_WHITEOUT) {
      write_whiteout(to, node->name);
    } else if (node->facts.kind == KIND_FOLDER) {
      int original = open_folder(from, node->name), copy = begin_folder(to, node->name);
      copy_changes(node, original, copy);
      finish_folder(original, copy, node->facts.is_opaque && !node->before);
      close(original);
    } else {
      struct stat status;
      must(fstatat(from, node->name, &status, AT_SYMLINK_NOFOLLOW));
      if (S_ISREG(status.st_mode)) clean_mapped_pages(from, node->name);
      copy_entry(from, to, node->name, &status);
    }
    leave();
  }
}

// Before Linux 6.13 ctimes move in ticks, and a write within the tick of the last one would leave no trace.
static void await_next_tick(void) {
  for (struct timespec now; clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0; usleep(500)) {
    int64_t ahead_ns = latest_change_ns - (now.tv_sec * 1000000000 + now.tv_nsec);
    if (ahead_ns < 0 || ahead_ns > MAX_TICK_NS) return;
  }
}

void capture(char **args, int count) {
  struct node root = {0}, last = {0};
  if (count > 4 && !read_index(args[4], &last)) fail("no_index");
  root.before = &last;
  int upper = open_folder(AT_FDCWD, args[2]);
  scan(upper, &root);
  match(&root);
  int layer = create_layer(args[0], strtoull(args[1], NULL, 10));
  check_room(spread_changes(&root));
  copy_changes(&root, upper, layer);
  write_index(args[3], &root);
  await_next_tick();
  report_layer();
}
