// Writes a new layer: entries with their owners, modes, times, attributes, holes and hard links.
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "layers.h"

enum { PIECE_BYTES = 4 * 1024 * 1024, EARLY_WRITE_BYTES = 128 * 1024, ENTRY_BYTES = 4096 };

static int root;
static uint64_t reserve, written_bytes, written_entries, checked_up_to;

struct first_name {
  dev_t device;
  ino_t inode;
  char path[];
};

static void *first_names;

int create_layer(const char *path, uint64_t reserve_bytes) {
  must(mkdir(path, 0755));
  return open_layer(path, reserve_bytes);
}

int open_layer(const char *path, uint64_t reserve_bytes) {
  reserve = reserve_bytes;
  return root = open_folder(AT_FDCWD, path);
}

void check_room(uint64_t bytes) {
  struct statvfs disk;
  must(fstatvfs(root, &disk));
  errno = ENOSPC;
  if ((uint64_t)disk.f_bavail * disk.f_frsize < reserve + bytes) fail("no_room");
}

// Others write to the disk too, so the room is checked again as the layer grows.
void tally(uint64_t bytes, uint64_t entries) {
  written_bytes += bytes;
  written_entries += entries;
  uint64_t taken = written_bytes + written_entries * ENTRY_BYTES;
  if (taken < checked_up_to) return;
  check_room(0);
  checked_up_to = taken + 4 * PIECE_BYTES;
}

void write_whiteout(int to, const char *name) {
  must(mknodat(to, name, S_IFCHR, 0));
  tally(0, 1);
}

// In this order, since a change of owner clears the setuid bits and capabilities.
static void copy_metadata(int original, int copy, const struct stat *status) {
  static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
  must(fchown(copy, status->st_uid, status->st_gid));
  size_t size = list_attributes(original, names, sizeof names);
  for (const char *name = names; name < names + size; name += strlen(name) + 1) {
    must(fsetxattr(copy, name, value, must(fgetxattr(original, name, value, sizeof value)), 0));
  }
  must(fchmod(copy, status->st_mode & ALLPERMS));
  must(futimens(copy, (struct timespec[]){status->st_atim, status->st_mtim}));
}

static void copy_data(int original, int copy, off_t size) {
  off_t at = 0, end = 0;
  while (at < size && (at = lseek(original, at, SEEK_DATA)) >= 0) {
    end = must(lseek(original, at, SEEK_HOLE));
    must(lseek(copy, at, SEEK_SET));
    while (at < end) {
      ssize_t piece = must(sendfile(copy, original, &at, end - at < PIECE_BYTES ? end - at : PIECE_BYTES));
      errno = EIO;
      if (piece == 0) fail("failed");
      // The disk then works while we copy, and the sync that follows has little left to wait for.
      if (piece >= EARLY_WRITE_BYTES) sync_file_range(copy, at - piece, piece, SYNC_FILE_RANGE_WRITE);
      tally(piece, 0);
    }
  }
  if (at < 0 && errno != ENXIO) fail("failed");
  if (end != size) must(ftruncate(copy, size));
}

static int by_inode(const void *first, const void *second) {
  const struct first_name *a = first, *b = second;
  if (a->device != b->device) return a->device < b->device ? -1 : 1;
  return (a->inode > b->inode) - (a->inode < b->inode);
}

// The earlier path runs only through folders that we made.
static bool link_to_earlier_name(int to, const char *name, const struct stat *status) {
  struct first_name *this = allocated(malloc(sizeof *this + strlen(place)));
  *this = (struct first_name){status->st_dev, status->st_ino};
  strcpy(this->path, place + 1);
  struct first_name **first = allocated(tsearch(this, &first_names, by_inode));
  if (*first == this) return false;
  free(this);
  must(linkat(root, (*first)->path, to, name, 0));
  return true;
}

static void copy_special(int from, int to, const char *name, const struct stat *status) {
  if (S_ISLNK(status->st_mode)) {
    char target[PATH_MAX + 1] = {0};
    must(readlinkat(from, name, target, PATH_MAX));
    must(symlinkat(target, to, name));
  } else {
    must(mknodat(to, name, status->st_mode, status->st_rdev));
  }
  must(fchownat(to, name, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW));
  must(utimensat(to, name, (struct timespec[]){status->st_atim, status->st_mtim}, AT_SYMLINK_NOFOLLOW));
}

void copy_entry(int from, int to, const char *name, const struct stat *status) {
  tally(0, 1);
  if (status->st_nlink > 1 && link_to_earlier_name(to, name, status)) return;
  bool is_pipe = S_ISFIFO(status->st_mode);
  if (!is_pipe && !S_ISREG(status->st_mode)) return copy_special(from, to, name, status);
  if (is_pipe) must(mkfifoat(to, name, 0600));
  int original = open_file(from, name);
  int copy = is_pipe ? open_file(to, name) : must(openat(to, name, O_WRONLY | O_CREAT | O_EXCL, 0600));
  if (!is_pipe) copy_data(original, copy, status->st_size);
  copy_metadata(original, copy, status);
  must(close(copy));
  close(original);
}

int begin_folder(int to, const char *name) {
  must(mkdirat(to, name, 0700));
  tally(0, 1);
  return open_folder(to, name);
}

void finish_folder(int original, int copy, bool opaque) {
  struct stat status;
  must(fstat(original, &status));
  if (opaque) must(fsetxattr(copy, OPAQUE_ATTRIBUTE, "y", 1, 0));
  copy_metadata(original, copy, &status);
  close(copy);
}

void report_layer(void) {
  printf("{\"bytes\":%ju,\"entries\":%ju}\n", (uintmax_t)written_bytes, (uintmax_t)written_entries);
}
