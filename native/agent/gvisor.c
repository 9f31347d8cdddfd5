#include "gvisor.h"

#include <err.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bytes.h"
#include "diversion.h"
#include "sudo.h"
#include "tree.h"

#define PIDS "/dev/.pids"

enum { BELL_FD = 3, OOM_EVENTS_FD, JOIN_AGENT_FD, JOIN_WORK_FD, TCP_FD, UDP_FD, LINE_FD };
enum { UUID_BYTES = 36, MACHINE_ID_DIGITS = 32 };

// Empty outside gVisor. The host mounts a new one with each restore.
static char boot_id[UUID_BYTES];

static int must(int result, const char *action) {
  if (result < 0) err(1, "%s", action);
  return result;
}

static void move(int fd, int wanted) {
  if (must(fd, "make a descriptor") == wanted) return;
  must(dup2(fd, wanted), "renumber");
  close(fd);
}

// At the host's own limit gVisor would crash, so this one comes first. It is hidden once the descriptors are open.
static void limit_processes(const char *count) {
  must(mkdir(PIDS, 0700), "make a mount point");
  must(mount("none", PIDS, "cgroup", 0, "pids"), "mount the cgroups");
  must(mkdir(PIDS "/work", 0700), "make the work's cgroup");
  int limit = must(open(PIDS "/work/pids.max", O_WRONLY), "open the process limit");
  must(write(limit, count, strlen(count)), "set the process limit");
  close(limit);
  move(open("/dev/null", O_RDONLY), OOM_EVENTS_FD);
  move(open(PIDS "/cgroup.procs", O_WRONLY), JOIN_AGENT_FD);
  move(open(PIDS "/work/cgroup.procs", O_WRONLY), JOIN_WORK_FD);
  must(umount2(PIDS, MNT_DETACH), "hide the cgroups");
  rmdir(PIDS);
}

// gVisor shows even an undumpable process's.
static void hide_descriptors(void) {
  must(mount("none", "/proc/1/fd", "tmpfs", MS_RDONLY, "mode=500"), "hide our descriptors");
  must(mount("none", "/proc/1/task/1/fd", "tmpfs", MS_RDONLY, "mode=500"), "hide our descriptors");
}

// Linux keeps a namespace's own signals from its first process, and gVisor does not. We block those that can be
// blocked, and all that we start inherits a filter that drops the other two.
static void ignore_signals(void) {
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP(value, if_equal, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, otherwise)
  struct sock_filter filter[] = {
      LOAD(nr),
      SKIP(SYS_kill, 0, 6),
      LOAD(args[0]),
      SKIP(1, 0, 4),
      LOAD(args[1]),
      SKIP(SIGKILL, 1, 0),
      SKIP(SIGSTOP, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
  must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "filter signals");
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
}

// Says whether it has changed.
static bool read_boot_id(void) {
  char now[UUID_BYTES];
  int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
  bool is_new = read(fd, now, sizeof now) == sizeof now && memcmp(now, boot_id, sizeof now) != 0;
  close(fd);
  if (is_new) memcpy(boot_id, now, sizeof now);
  return is_new;
}

// An image that has none, or an empty one, is left so.
static void renew_machine_id(void) {
  struct stat status;
  uint64_t random[2];
  int fd = open("/etc/machine-id", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (fd < 0) return;
  bool is_set = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size >= MACHINE_ID_DIGITS;
  if (is_set && getrandom(random, sizeof random, 0) > 0) dprintf(fd, "%016lx%016lx\n", random[0], random[1]);
  close(fd);
}

char **gvisor_prepare(const char *processes) {
  must(dup2(STDERR_FILENO, BELL_FD), "take the bell");
  must(dup2(STDIN_FILENO, LINE_FD), "take the line");
  must(dup2(STDOUT_FILENO, LINE_FD + 1), "take the line");
  limit_processes(processes);
  move(diversion_listen_tcp(), TCP_FD);
  move(diversion_listen_udp(), UDP_FD);
  diversion_listen_six();
  if (!diversion_install()) err(1, "divert the sandbox's traffic");
  if (!read_boot_id()) err(1, "read the boot's id");
  sudo_start();
  hide_descriptors();
  ignore_signals();
  // We keep them, and every program that we execute loses them.
  must(prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN), "drop a capability");
  must(prctl(PR_CAPBSET_DROP, CAP_NET_RAW), "drop a capability");
  must(prctl(PR_CAPBSET_DROP, CAP_NET_ADMIN), "drop a capability");

  static char *arguments[4] = {"agent", "1"};
  arguments[2] = format("%d", TCP_FD);
  arguments[3] = format("%d", LINE_FD);
  return arguments;
}

void gvisor_renew_if_restored(void) {
  if (!boot_id[0] || !read_boot_id()) return;
  diversion_reset_clients();
  diversion_install();
  renew_machine_id();
}

void gvisor_announce_resize(pid_t session) {
  if (boot_id[0]) signal_tree(session, SIGWINCH);
}
