// Preloaded into QEMU, so that a guest whose memory is a private mapping of a shared file can give pages back.
//
// QEMU frees a page by punching a hole in the file and then dropping its own copy. It does neither if the file is
// read-only, and siblings need this one whole. So QEMU is let believe that it may write, and that the hole was made.
// No protection rests on this: the jail mounts the file read-only.
#include <linux/fcntl.h>
#include <linux/prctl.h>
#include <stdbool.h>
#include <sys/syscall.h>

// `src/lanes/microvm/qemu.ts` has the same path.
static const char RAM[] = "/vm/ram";
static int ram_fd = -1;

// From whichever C library QEMU has loaded.
long syscall(long number, ...);
int openat64(int folder, const char *path, int flags, ...);
int strcmp(const char *first, const char *second);

// A huge page would hold 2 MiB for the first bytes of each heap and each stretch of translated code.
__attribute__((constructor)) static void use_small_pages(void) {
  syscall(SYS_prctl, PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

int open64(const char *path, int flags, unsigned mode) {
  bool is_ram = strcmp(path, RAM) == 0;
  int fd = openat64(AT_FDCWD, path, is_ram ? flags & ~O_ACCMODE : flags, mode);
  if (is_ram) ram_fd = fd;
  return fd;
}

// What a fortified call with no mode becomes.
int __open64_2(const char *path, int flags) {
  return open64(path, flags, 0);
}

int fallocate64(int fd, int mode, long offset, long length) {
  return fd == ram_fd ? 0 : syscall(SYS_fallocate, fd, mode, offset, length);
}
