// What the layer tool's files share. It runs once and exits, so it frees only what would pile up.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

enum {
  MAX_LAYERS = 160,
  // Leaves a path within what tar can unpack.
  MAX_PATH_BYTES = 4000,
  MAX_DEPTH = 256,
  MAX_ENTRIES = 4 * 1000 * 1000,
  MAX_MEMORY_BYTES = 1024 * 1024 * 1024,
};

// walk.c

// Where the walk is, from the root of the layer. Empty at the root, and otherwise it starts with a slash.
extern char place[];
void enter(const char *name);
void leave(void);

// Prints `reason` as one word for the server to match, then the place and errno, and exits.
_Noreturn void fail(const char *reason);
long must(long result);
void *allocated(void *memory);
void *grow(void *memory, size_t count, size_t size);

// Neither follows a link, nor waits for a pipe.
int open_folder(int parent, const char *name);
int open_file(int parent, const char *name);

struct names {
  char **names;
  size_t count;
};
void add_names(struct names *to, int folder);
// Also drops repeats.
void sort_names(struct names *names);
void free_names(struct names *names);

// Overlayfs's marks for a deleted entry, and for a folder that hides those beneath it.
bool is_whiteout(mode_t mode, dev_t device);
bool is_opaque(int folder);
#define OPAQUE_ATTRIBUTE "trusted.overlay.opaque"

// The extended attributes that belong to the file, and not to the host. NUL-separated; returns their size.
size_t list_attributes(int fd, char *names, size_t capacity);

// stack.c

// The folders, top first, that overlayfs would show as one.
struct stack {
  int count;
  struct part {
    int folder;
    const char *layer;
  } parts[MAX_LAYERS];
};

struct found {
  // NULL if no layer has the name.
  const struct part *in;
  struct stat status;
};

struct stack open_stack(char **layers, int count);
void close_stack(struct stack *stack);
void add_stack_names(struct names *to, const struct stack *stack);
// The topmost entry, which may be a whiteout.
struct found look_up(const struct stack *stack, const char *name);
bool is_visible(struct found entry);
// Gives an empty stack if `name` is no folder. Returns whether layers beneath the stack are hidden there.
bool descend(const struct stack *stack, const char *name, struct stack *child);

// write.c

// Fails once less than `reserve_bytes` would be left on the disk.
int create_layer(const char *path, uint64_t reserve_bytes);
int open_layer(const char *path, uint64_t reserve_bytes);
void check_room(uint64_t bytes);
void tally(uint64_t bytes, uint64_t entries);
void write_whiteout(int to, const char *name);
// Anything but a folder.
void copy_entry(int from, int to, const char *name, const struct stat *status);
int begin_folder(int to, const char *name);
// After its entries, which would otherwise change its times and inherit its ACL. Closes `copy`.
void finish_folder(int original, int copy, bool opaque);
// Prints what was written, as JSON.
void report_layer(void);

// index.c

// What an upper folder held at one moment.
struct node {
  char *name;
  struct node *children;
  // Stored as they are, so a change here needs a new version of the index.
  struct facts {
    uint64_t inode;
    int64_t changed_ns;
    uint32_t child_count;
    uint16_t name_size;
    uint8_t kind, is_opaque;
  } facts;
  uint64_t bytes;
  bool is_linked, has_changed;
  // The entry of this name in the last index, if what it says still counts.
  const struct node *before;
};

enum kind { KIND_FOLDER = 1, KIND_WHITEOUT, KIND_OTHER };

bool has_folder_beneath(int folder);
void scan(int folder, struct node *node);
void write_index(const char *path, const struct node *root);
// False if the file is missing or damaged.
bool read_index(const char *path, struct node *root);

// The commands. `main.c` lists their arguments.
void capture(char **args, int count);
void merge(char **args, int count);
void compare(char **args, int count);
void adopt(char **args, int count);
void sockets(char **args, int count);
