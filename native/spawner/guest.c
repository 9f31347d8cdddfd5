// What the spawner does only inside a VM, where it is the first process. `src/lanes/microvm/guest-steps.ts` has the
// steps' arguments. A saved VM keeps the spawner that it booted with, so what a step does can never change.
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <linux/blkpg.h>
#include <linux/openat2.h>
#include <linux/random.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "steps.h"

enum { RETRY_US = 1000, MAX_TRIES = 10 * 1000, SEED_BYTES = 64 };

static bool holds_text(const char *path, const char *wanted) {
  char text[256] = {0};
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  bool is_there = read(fd, text, sizeof text - 1) > 0 && strstr(text, wanted);
  close(fd);
  return is_there;
}

static void wait_or_give_up(int *tries) {
  errno = ETIMEDOUT;
  if (++*tries > MAX_TRIES) fail("wait");
  usleep(RETRY_US);
}

void step_await_text(char **args) {
  for (int tries = 0; !holds_text(args[0], args[1]);) wait_or_give_up(&tries);
}

void step_await_device(char **args) {
  for (int tries = 0;; wait_or_give_up(&tries)) {
    glob_t found = {0};
    glob(args[1], 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
      if (holds_text(found.gl_pathv[i], args[2])) return step_link((char *[]){args[0], basename(dirname(found.gl_pathv[i]))});
    }
    globfree(&found);
  }
}

static void load_module(const char *path) {
  int fd = must(open(path, O_RDONLY | O_CLOEXEC), "open a module");
  if (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST) fail("load");
  close(fd);
}

void step_add_partition(char **args) {
  struct blkpg_partition partition = {.pno = number(args[2]), .start = number(args[3]), .length = number(args[4])};
  struct blkpg_ioctl_arg request = {.op = BLKPG_ADD_PARTITION, .datalen = sizeof partition, .data = &partition};
  int disk = must(open(args[1], O_RDONLY | O_CLOEXEC), "open the disk");
  must(ioctl(disk, BLKPG, &request), "add");
  close(disk);
  char name[64] = {0};
  must(readlink(args[1], name, sizeof name / 2), "name the disk");
  snprintf(name + strlen(name), sizeof name / 2, "%d", partition.pno);
  step_link((char *[]){args[0], name});
}

void step_mount(char **args) {
  must(mount(args[1], args[0], args[2], number(args[3]), args[4]), "mount");
}

void step_bind_if_there(char **args) {
  int root = must(open(args[2], O_PATH | O_CLOEXEC), "open the root"), place = find_inside(root, args[0], RESOLVE_NO_SYMLINKS);
  close(root);
  if (place < 0) return;
  char target[32];
  snprintf(target, sizeof target, "/proc/self/fd/%d", place);
  if (mount(args[1], target, NULL, MS_BIND, NULL) < 0 && errno != ENOTDIR) fail("bind");
  close(place);
}

void step_own_cgroups(char **args) {
  (void)args;
  must(unshare(CLONE_NEWCGROUP), "make a cgroup namespace");
}

void step_change_root(char **args) {
  must(chdir(args[0]), "enter");
  must(chroot("."), "change the root");
}

void step_become_first(char **args) {
  must(unshare(CLONE_NEWPID), "make a PID namespace");
  if (must(fork(), "fork") != 0) _exit(0);
  // Unlike pivot_root, this works on an initramfs.
  must(chdir(args[0]), "enter");
  must(mount(".", "/", NULL, MS_MOVE, NULL), "move the root");
  must(chroot("."), "change the root");
  must(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL), "mount /proc");
}

// With no swap, a full cgroup evicts its programs' own pages and reads them again for ever, and the kernel takes that
// for progress. A lower limit makes it kill. Putting the limit back leaves room for those pages.
void step_end_thrashing(char **args) {
  static const char mostly_stalled[] = "some 1600000 2000000";
  must(chdir(args[0]), "enter");
  if (must(fork(), "fork") != 0) return (void)must(chdir("/"), "leave");
  closefrom(0);
  int pressure = open("memory.pressure", O_RDWR), limit = open("memory.max", O_RDWR);
  bool is_armed = write(pressure, mostly_stalled, sizeof mostly_stalled) > 0;
  for (struct pollfd stall = {pressure, POLLPRI, 0}; is_armed && poll(&stall, 1, -1) >= 0 && !(stall.revents & POLLERR);) {
    char text[32] = {0};
    long bytes = pread(limit, text, sizeof text - 1, 0) > 0 ? atol(text) : 0, spare = number(args[1]);
    if (bytes <= spare) continue;
    dprintf(limit, "%ld", bytes - spare);
    dprintf(limit, "%ld", bytes);
  }
  // The guest powers off when a process that no plan waits for ends.
  for (;;) pause();
}

void step_sync_all(char **args) {
  (void)args;
  sync();
}

void step_set_clock(char **args) {
  unsigned long ms = number(args[0]);
  must(clock_settime(CLOCK_REALTIME, &(struct timespec){ms / 1000, ms % 1000 * 1000000}), "set");
}

void step_reseed(char **args) {
  struct {
    int bits, size;
    char bytes[SEED_BYTES];
  } seed = {.bits = 256, .size = SEED_BYTES};
  memcpy(seed.bytes, args[0], strnlen(args[0], SEED_BYTES));
  int fd = must(open("/dev/urandom", O_WRONLY | O_CLOEXEC), "open /dev/urandom");
  must(ioctl(fd, RNDADDENTROPY, &seed), "add entropy");
  must(ioctl(fd, RNDRESEEDCRNG), "reseed");
  close(fd);
}

void set_up_guest(void) {
  must(mount("devtmpfs", "/dev", "devtmpfs", MS_NOSUID, "size=1m"), "mount /dev");
  must(mount("proc", "/proc", "proc", 0, NULL), "mount /proc");
  must(mount("sysfs", "/sys", "sysfs", 0, NULL), "mount /sys");
  glob_t modules;
  if (glob("/modules/*", 0, NULL, &modules) != 0) fail("find the modules");
  for (size_t i = 0; i < modules.gl_pathc; i++) {
    load_module(modules.gl_pathv[i]);
    unlink(modules.gl_pathv[i]);
  }
  step_await_device((char *[]){"/dev/control", "/sys/class/virtio-ports/*/name", "control"});
  int port = must(open("/dev/control", O_RDWR), "open the control port");
  // Until QEMU has said that the port is open, it reads as ended.
  for (struct pollfd state = {.fd = port}; poll(&state, 1, 0) > 0;) usleep(RETRY_US);
  dup2(port, STDIN_FILENO);
  dup2(port, STDOUT_FILENO);
  close(port);
}

void power_off(void) {
  sync();
  reboot(RB_POWER_OFF);
  _exit(1);
}
