// Steps that give a sandbox its size-limited disk.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/loop.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "steps.h"

enum { MAX_LOOP_ATTEMPTS = 1000, BLOCK_BYTES = 4096, ID_AND_NAME_BYTES = 32, COPY_BYTES = 4 << 20 };

void require_room(int fd, uint64_t bytes) {
  struct statvfs disk;
  must(fstatvfs(fd, &disk), "measure the disk");
  errno = ENOSPC;
  if ((uint64_t)disk.f_bavail * disk.f_frsize < bytes) fail("write");
}

void step_copy_sparse(char **args) {
  int source = must(open(args[0], O_RDONLY | O_CLOEXEC), "open");
  int copy = must(open(args[1], O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, args[2] ? number(args[2]) : 0600),
                  "create the copy");
  must(ftruncate(copy, must(lseek(source, 0, SEEK_END), "measure")), "size the copy");
  for (off_t at = 0; (at = lseek(source, at, SEEK_DATA)) >= 0;) {
    off_t hole = must(lseek(source, at, SEEK_HOLE), "find a hole");
    must(lseek(copy, at, SEEK_SET), "seek");
    while (at < hole) {
      off_t size = hole - at < COPY_BYTES ? hole - at : COPY_BYTES;
      if (args[2] && args[3]) require_room(copy, number(args[3]) + size);
      // A source that was cut short meanwhile would otherwise be read for ever.
      errno = EIO;
      if (sendfile(copy, source, &at, size) <= 0) fail("copy");
    }
  }
  if (errno != ENXIO) fail("find data");
  close(source);
  close(copy);
}

// In a container, /dev does not gain a node for a new loop device, so we make our own.
static int open_loop_device(int index, const char *node) {
  char path[64];
  unsigned major, minor;
  snprintf(path, sizeof path, "/sys/block/loop%d/dev", index);
  FILE *numbers = fopen(path, "re");
  if (!numbers || fscanf(numbers, "%u:%u", &major, &minor) != 2) fail("identify the loop device");
  fclose(numbers);
  unlink(node);
  must(mknod(node, S_IFBLK | 0600, makedev(major, minor)), "make a node for the loop device");
  int device = open(node, O_RDWR | O_CLOEXEC);
  // One that is detaching itself cannot be opened.
  return device < 0 && errno == ENXIO ? -1 : must(device, "open the loop device");
}

static int attach_loop_device(int image, const char *node) {
  int control = must(open("/dev/loop-control", O_RDWR | O_CLOEXEC), "open /dev/loop-control");
  struct loop_config config = {
      .fd = image,
      .block_size = BLOCK_BYTES,
      .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO,
  };
  // Another process can take the free device between the two calls.
  for (int attempt = 0; attempt < MAX_LOOP_ATTEMPTS; attempt++) {
    int device = open_loop_device(must(ioctl(control, LOOP_CTL_GET_FREE), "find a loop device"), node);
    if (ioctl(device, LOOP_CONFIGURE, &config) == 0) {
      close(control);
      return device;
    }
    if (device >= 0 && errno != EBUSY) break;
    close(device);
    usleep(200);
  }
  fail("attach a loop device");
}

// The kernel shows the path from the root of its file system, once the namespace that opened it has gone.
static bool may_be_backed_by(int index, const char *image_path) {
  char path[64], backing[PATH_MAX + 1] = {0};
  snprintf(path, sizeof path, "/sys/block/loop%d/loop/backing_file", index);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  ssize_t size = read(fd, backing, PATH_MAX);
  close(fd);
  if (size < 2) return false;
  size_t length = strlen(image_path), compared = size - 1;
  if (compared > ID_AND_NAME_BYTES) compared = ID_AND_NAME_BYTES;
  return length >= compared && memcmp(backing + size - 1 - compared, image_path + length - compared, compared) == 0;
}

// Returns -1 if the image is on no loop device.
static int find_loop_device(int image, const char *image_path, const char *node) {
  struct stat status;
  must(fstat(image, &status), "inspect");
  DIR *devices = opendir("/sys/block");
  if (!devices) fail("list the loop devices");
  int device = -1;
  for (struct dirent *entry; device < 0 && (entry = readdir(devices));) {
    int index;
    if (sscanf(entry->d_name, "loop%d", &index) != 1 || !may_be_backed_by(index, image_path)) continue;
    struct loop_info64 info;
    device = open_loop_device(index, node);
    if (ioctl(device, LOOP_GET_STATUS64, &info) == 0 && info.lo_inode == status.st_ino && info.lo_device == status.st_dev) break;
    close(device);
    device = -1;
  }
  closedir(devices);
  return device;
}

// Returns at once for an image that was unmounted cleanly.
static void repair(const char *e2fsck, const char *image_path) {
  enum { ERRORS_LEFT = 4 };
  pid_t child = must(fork(), "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int fd = STDOUT_FILENO, null = open("/dev/null", O_WRONLY); fd <= STDERR_FILENO; fd++) dup2(null, fd);
    execl(e2fsck, e2fsck, "-y", image_path, NULL);
    _exit(ERRORS_LEFT);
  }
  int status;
  must(waitpid(child, &status, 0), "wait");
  errno = EUCLEAN;
  if (!WIFEXITED(status) || WEXITSTATUS(status) >= ERRORS_LEFT) fail("repair");
}

static void mount_image(char **args, bool is_used) {
  char node[256];
  snprintf(node, sizeof node, "%s.device", args[1]);
  int image = must(open(args[0], O_RDWR | O_CLOEXEC), "open");
  // On two devices at once, an image would be two file systems that overwrite each other.
  if (is_used) must(flock(image, LOCK_EX), "lock");
  int device = is_used ? find_loop_device(image, args[0], node) : -1;
  if (device < 0 && is_used && args[3]) repair(args[3], args[0]);
  if (device < 0) device = attach_loop_device(image, node);
  must(mount(node, args[1], "ext4", MS_NODEV | MS_NOATIME, args[2]), "mount");
  // The mount now holds the device, which detaches itself when the mount goes. The device would keep the lock.
  flock(image, LOCK_UN);
  close(device);
  close(image);
}

void step_mount_image(char **args) {
  mount_image(args, false);
}

void step_mount_used_image(char **args) {
  mount_image(args, true);
}
