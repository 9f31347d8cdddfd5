// Turns OCI's marks for deletions into overlayfs's, and removes what a sandbox could not use.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "layers.h"

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_NAME ".wh..wh..opq"

// A sandbox has no ids above these.
enum { MAX_ID = 65535, NOBODY = 65534 };

static bool is_mark(const char *name) {
  return strncmp(name, WHITEOUT_PREFIX, strlen(WHITEOUT_PREFIX)) == 0;
}

static void make_opaque(int folder) {
  must(fsetxattr(folder, OPAQUE_ATTRIBUTE, "y", 1, 0));
}

// A mark hides what lies beneath this layer. What the layer itself has under that name stays.
static void convert_mark(int folder, const char *name) {
  const char *hidden = name + strlen(WHITEOUT_PREFIX);
  must(unlinkat(folder, name, 0));
  if (strcmp(name, OPAQUE_NAME) == 0) return make_opaque(folder);
  if (is_mark(hidden) || !*hidden || strcmp(hidden, ".") == 0 || strcmp(hidden, "..") == 0) return;
  struct stat status;
  if (fstatat(folder, hidden, &status, AT_SYMLINK_NOFOLLOW) < 0) return write_whiteout(folder, hidden);
  if (!S_ISDIR(status.st_mode)) return;
  int child = open_folder(folder, hidden);
  make_opaque(child);
  close(child);
}

static void adopt_folder(int folder) {
  struct stat own, status;
  must(fstat(folder, &own));
  struct names names = {0}, marks = {0};
  add_names(&names, folder);
  for (size_t i = 0; i < names.count; i++) {
    char *name = names.names[i];
    enter(name);
    must(fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW));
    if (is_mark(name) && !S_ISDIR(status.st_mode)) {
      marks.names = grow(marks.names, marks.count, sizeof *marks.names);
      marks.names[marks.count++] = name;
    } else if ((S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) && !is_whiteout(status.st_mode, status.st_rdev)) {
      must(unlinkat(folder, name, 0));
    } else {
      if (status.st_uid > MAX_ID) must(fchownat(folder, name, NOBODY, -1, AT_SYMLINK_NOFOLLOW));
      if (status.st_gid > MAX_ID) must(fchownat(folder, name, -1, NOBODY, AT_SYMLINK_NOFOLLOW));
      tally(S_ISREG(status.st_mode) ? status.st_blocks * 512 / status.st_nlink : 0, 1);
      if (S_ISDIR(status.st_mode)) {
        int child = open_folder(folder, name);
        adopt_folder(child);
        close(child);
      }
    }
    leave();
  }
  for (size_t i = 0; i < marks.count; i++) convert_mark(folder, marks.names[i]);
  must(futimens(folder, (struct timespec[]){own.st_atim, own.st_mtim}));
  free(marks.names);
  free_names(&names);
}

void adopt(char **args, int count) {
  (void)count;
  int root = open_layer(args[0], strtoull(args[1], NULL, 10));
  // The tar may have an entry for its root, which every sandbox must be able to enter.
  must(fchown(root, 0, 0));
  must(fchmod(root, 0755));
  adopt_folder(root);
  report_layer();
}
