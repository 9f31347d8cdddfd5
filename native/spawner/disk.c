// Steps that give a sandbox its size-limited disk.
#include <errno.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "steps.h"

enum { MAX_LOOP_ATTEMPTS = 1000, BLOCK_BYTES = 4096 };

void step_copy_sparse(char **args) {
  int source = must(open(args[0], O_RDONLY | O_CLOEXEC), "open");
  int copy = must(open(args[1], O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "create the copy");
  must(ftruncate(copy, must(lseek(source, 0, SEEK_END), "measure")), "size the copy");
  for (off_t at = 0; (at = lseek(source, at, SEEK_DATA)) >= 0;) {
    off_t hole = must(lseek(source, at, SEEK_HOLE), "find a hole");
    must(lseek(copy, at, SEEK_SET), "seek");
    while (at < hole) must(sendfile(copy, source, &at, hole - at), "copy");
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
  return must(open(node, O_RDWR | O_CLOEXEC), "open the loop device");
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
    if (errno != EBUSY) break;
    close(device);
    usleep(200);
  }
  fail("attach a loop device");
}

void step_mount_image(char **args) {
  char node[256];
  snprintf(node, sizeof node, "%s.device", args[1]);
  int image = must(open(args[0], O_RDWR | O_CLOEXEC), "open");
  int device = attach_loop_device(image, node);
  must(mount(node, args[1], "ext4", MS_NODEV | MS_NOATIME, args[2]), "mount");
  // The mount now holds the device, which detaches itself when the mount goes.
  close(device);
  close(image);
}
