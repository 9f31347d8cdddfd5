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
static void convert_mark(int folder, const char *name, bool is_alone) {
  const char *hidden = name + strlen(WHITEOUT_PREFIX);
  // Overlayfs has no opaque root, so this one stays, for the server to leave out the layers beneath.
  if (!*place && strcmp(name, OPAQUE_NAME) == 0) return tally(0, 1);
  must(unlinkat(folder, name, 0));
  // Overlayfs would list a whiteout in a folder that has no other beneath it.
  if (is_alone) return;
  if (is_mark(hidden) || !*hidden || strcmp(hidden, ".") == 0 || strcmp(hidden, "..") == 0) return;
  struct stat status;
  if (fstatat(folder, hidden, &status, AT_SYMLINK_NOFOLLOW) < 0) return write_whiteout(folder, hidden);
  if (!S_ISDIR(status.st_mode)) return;
  int child = open_folder(folder, hidden);
  make_opaque(child);
  close(child);
}

static void adopt_folder(int folder, bool is_alone);

static void adopt_entry(int folder, const char *name, const struct stat *status, bool is_alone) {
  bool is_device = S_ISCHR(status->st_mode) || S_ISBLK(status->st_mode);
  if (is_device && (is_alone || !is_whiteout(status->st_mode, status->st_rdev))) {
    must(unlinkat(folder, name, 0));
    return;
  }
  if (status->st_uid > MAX_ID) must(fchownat(folder, name, NOBODY, -1, AT_SYMLINK_NOFOLLOW));
  if (status->st_gid > MAX_ID) must(fchownat(folder, name, -1, NOBODY, AT_SYMLINK_NOFOLLOW));
  tally(S_ISREG(status->st_mode) ? status->st_blocks * 512 / status->st_nlink : 0, 1);
  if (!S_ISDIR(status->st_mode)) return;
  int child = open_folder(folder, name);
  adopt_folder(child, is_alone);
  close(child);
}

// `is_alone` says that nothing of the layers beneath shows in the folder.
static void adopt_folder(int folder, bool is_alone) {
  struct stat own, status;
  must(fstat(folder, &own));
  if (fstatat(folder, OPAQUE_NAME, &status, AT_SYMLINK_NOFOLLOW) == 0) {
    if (*place) make_opaque(folder);
    is_alone = true;
  }
  is_alone = is_alone || is_opaque(folder);
  struct names names = {0};
  add_names(&names, folder);
  // Marks come first, since one may make a folder opaque.
  for (size_t i = 0; i < names.count; i++) {
    char *name = names.names[i];
    if (!is_mark(name)) continue;
    must(fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW));
    if (S_ISDIR(status.st_mode)) continue;
    convert_mark(folder, name, is_alone);
    *name = '\0';
  }
  for (size_t i = 0; i < names.count; i++) {
    const char *name = names.names[i];
    if (!*name) continue;
    enter(name);
    must(fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW));
    adopt_entry(folder, name, &status, is_alone);
    leave();
  }
  must(futimens(folder, (struct timespec[]){own.st_atim, own.st_mtim}));
  free_names(&names);
}

void adopt(char **args, int count) {
  (void)count;
  int root = open_layer(args[0], strtoull(args[1], NULL, 10));
  // The tar may have an entry for its root, which every sandbox must be able to enter.
  must(fchown(root, 0, 0));
  must(fchmod(root, 0755));
  adopt_folder(root, false);
  report_layer();
}
