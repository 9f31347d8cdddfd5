// An index records an upper folder's entries, so that the next capture can tell which have changed.
// It is a cache: without one, everything is copied.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "layers.h"

static const char MAGIC[] = "glovebox index 1";

static void *allocate(size_t count, size_t size) {
  return allocated(calloc(count + 1, size));
}

// No layer keeps a socket, but what it has replaced must stay hidden.
static enum kind kind_of(const struct stat *status) {
  if (S_ISDIR(status->st_mode)) return KIND_FOLDER;
  return is_whiteout(status->st_mode, status->st_rdev) || S_ISSOCK(status->st_mode) ? KIND_WHITEOUT : KIND_OTHER;
}

// Only in such a folder can an entry hide another, and in any other overlayfs would list a whiteout.
bool has_folder_beneath(int folder) {
  return !*place || fgetxattr(folder, "trusted.overlay.origin", NULL, 0) >= 0;
}

void scan(int folder, struct node *node) {
  static size_t entry_count;
  struct names names = {0};
  add_names(&names, folder);
  sort_names(&names);
  if ((entry_count += names.count) > MAX_ENTRIES) fail("too_many");
  node->children = allocate(names.count, sizeof *node->children);
  for (size_t i = 0; i < names.count; i++) {
    char *name = names.names[i];
    struct stat status;
    must(fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW));
    if (S_ISSOCK(status.st_mode) && !has_folder_beneath(folder)) continue;
    enter(name);
    struct node *child = &node->children[node->facts.child_count++];
    *child = (struct node){
        .name = name,
        .facts = {.inode = status.st_ino,
                  .changed_ns = status.st_ctim.tv_sec * 1000000000 + status.st_ctim.tv_nsec,
                  .name_size = strlen(name),
                  .kind = kind_of(&status)},
        .bytes = status.st_blocks * 512 / (S_ISDIR(status.st_mode) || !status.st_nlink ? 1 : status.st_nlink),
        .is_linked = kind_of(&status) == KIND_OTHER && status.st_nlink > 1,
    };
    if (S_ISDIR(status.st_mode)) {
      int subfolder = open_folder(folder, name);
      child->facts.is_opaque = is_opaque(subfolder);
      scan(subfolder, child);
      close(subfolder);
    }
    leave();
  }
  free(names.names);
}

static void write_node(FILE *file, const struct node *node) {
  fwrite(&node->facts, sizeof node->facts, 1, file);
  if (node->name) fputs(node->name, file);
  for (uint32_t i = 0; i < node->facts.child_count; i++) write_node(file, &node->children[i]);
}

void write_index(const char *path, const struct node *root) {
  FILE *file = fopen(path, "wx");
  must(file ? 0 : -1);
  fwrite(MAGIC, sizeof MAGIC, 1, file);
  write_node(file, root);
  // Again at the end, where a file that a crash cut short or left unwritten lacks it.
  fwrite(MAGIC, sizeof MAGIC, 1, file);
  must(ferror(file) ? -1 : fclose(file));
}

static bool read_node(FILE *file, struct node *node, int depth) {
  struct facts *facts = &node->facts;
  if (fread(facts, sizeof *facts, 1, file) != 1 || depth > MAX_DEPTH || facts->child_count > MAX_ENTRIES) return false;
  node->name = allocate(facts->name_size, 1);
  if (fread(node->name, 1, facts->name_size, file) != facts->name_size || (depth > 0 && !*node->name)) return false;
  if (facts->child_count > 0) node->children = allocate(facts->child_count, sizeof *node->children);
  for (uint32_t i = 0; i < facts->child_count; i++) {
    if (!read_node(file, &node->children[i], depth + 1)) return false;
  }
  return true;
}

static bool read_magic(FILE *file) {
  char magic[sizeof MAGIC];
  return fread(magic, sizeof magic, 1, file) == 1 && memcmp(magic, MAGIC, sizeof magic) == 0;
}

bool read_index(const char *path, struct node *root) {
  FILE *file = fopen(path, "r");
  if (!file) return false;
  bool is_whole = read_magic(file) && read_node(file, root, 0) && read_magic(file);
  fclose(file);
  return is_whole;
}
