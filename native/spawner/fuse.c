// Steps that mount a FUSE file system for a sandbox, and start its daemon.
//
// A daemon hears from the sandbox and from a server that the team chose, so it gets no privilege at all: the plan
// mounts for it. It has an unused uid, a root of its own, and a network in which only the relay listens.
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "relay.h"
#include "steps.h"

// The kernel's header for the new mount calls clashes with some C libraries'.
enum { SET_FLAG = 0, SET_STRING = 1, CREATE = 6, FROM_EMPTY_PATH = 0x4 };
enum { READ_ONLY = 0x1, NO_SETUID = 0x2, NO_DEVICES = 0x4 };
// The first two are above all that a plan opens for the agent.
enum { DEVICE_FD = 62, MOUNT_FD = 63, DAEMONS_DEVICE_FD = 3, MAX_START_S = 30 };

// Runs `work` in a child, which with CLONE_FILES leaves its descriptors to us.
static void in_child(int flags, void (*work)(char **args), char **args) {
  pid_t child = must(syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0), "fork");
  if (child == 0) {
    must(prctl(PR_SET_PDEATHSIG, SIGKILL), "tie the child to the plan");
    alarm(MAX_START_S);
    work(args);
    _exit(0);
  }
  int status;
  must(waitpid(child, &status, 0), "wait");
  errno = ETIMEDOUT;
  if (WIFSIGNALED(status)) fail("wait");
  if (status != 0) _exit(1);
}

static void enter_user_namespace(const char *path) {
  int fd = must(open(path, O_RDONLY | O_CLOEXEC), "open the user namespace");
  must(setns(fd, CLONE_NEWUSER), "enter the user namespace");
  close(fd);
}

static void become(unsigned id) {
  must(setgroups(0, NULL), "drop groups");
  must(setresgid(id, id, id), "change group");
  must(setresuid(id, id, id), "change user");
}

static void keep_as(int fd, int wanted) {
  must(dup3(fd, wanted, O_CLOEXEC), "renumber");
  close(fd);
}

// The file system belongs to the sandbox's user namespace, so its daemon can name no id but the sandbox's.
static void make_mount(char **args) {
  char node[256], device[16];
  snprintf(node, sizeof node, "%s.device", args[0]);
  must(mknod(node, S_IFCHR | 0600, makedev(10, 229)), "make the FUSE device");
  enter_user_namespace(args[1]);
  keep_as(must(open(node, O_RDWR), "open the FUSE device"), DEVICE_FD);
  must(unshare(CLONE_NEWNS), "make a mount namespace");

  snprintf(device, sizeof device, "%d", DEVICE_FD);
  const char *options[][2] = {
      {"source", "bucket"}, {"fd", device}, {"rootmode", "40000"}, {"user_id", "0"}, {"group_id", "0"}, {"allow_other"},
  };
  int context = must(syscall(SYS_fsopen, "fuse", 0), "open the FUSE driver");
  for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
    const char *name = options[i][0], *value = options[i][1];
    must(syscall(SYS_fsconfig, context, value ? SET_STRING : SET_FLAG, name, value, 0), name);
  }
  must(syscall(SYS_fsconfig, context, CREATE, NULL, NULL, 0), "make the file system");
  int attributes = NO_SETUID | NO_DEVICES | (args[2] ? READ_ONLY : 0);
  keep_as(must(syscall(SYS_fsmount, context, 0, attributes), "mount"), MOUNT_FD);
  close(context);
}

void step_mount_fuse(char **args) {
  in_child(CLONE_FILES, make_mount, args);
  must(syscall(SYS_move_mount, MOUNT_FD, "", AT_FDCWD, args[0], FROM_EMPTY_PATH), "attach");
  close(MOUNT_FD);
}

static void enter_jail(const char *folder) {
  must(mount(folder, folder, NULL, MS_BIND | MS_REC, NULL), "bind the jail");
  must(chdir(folder), "enter the jail");
  must(syscall(SYS_pivot_root, ".", "."), "change the root");
  must(umount2(".", MNT_DETACH), "drop the host's mounts");
  // A process whose root is not its namespace's cannot make a user namespace.
  must(chroot("root"), "enter the jail's root");
  must(chdir("/"), "enter the jail's root");
}

static void start_daemon(char **args) {
  for (char *file = strtok(args[2], "\n"); file; file = strtok(NULL, "\n")) write_text(file, 0, "0");
  must(dup2(DEVICE_FD, DAEMONS_DEVICE_FD), "renumber");
  must(dup2(must(open("/dev/null", O_WRONLY), "open /dev/null"), STDOUT_FILENO), "renumber");
  closefrom(DAEMONS_DEVICE_FD + 1);
  must(setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}), "forbid core dumps");
  must(unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS), "make the namespaces");
  int listener = listen_for_relay();
  enter_jail(args[0]);
  if (must(fork(), "fork") != 0) return;

  // This is the namespace's first process, and the daemon goes when it does.
  must(setsid(), "leave the session");
  become(number(args[1]));
  must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  pid_t daemon = must(fork(), "fork");
  if (daemon == 0) {
    char *environment[] = {"PATH=/bin", "HOME=/", "AWS_ACCESS_KEY_ID=unused", "AWS_SECRET_ACCESS_KEY=unused", NULL};
    execve(args[4], args + 4, environment);
    fail("execute");
  }
  close(DAEMONS_DEVICE_FD);
  relay(listener, args[3], daemon);
}

void step_serve_fuse(char **args) {
  in_child(0, start_daemon, args);
  // The daemon now has the only copy, so its death ends every wait on the file system.
  close(DEVICE_FD);
}

static void ask_daemon(char **args) {
  enter_user_namespace(args[1]);
  become(0);
  struct statfs usage;
  must(statfs(args[0], &usage), "reach the daemon");
}

void step_await_fuse(char **args) {
  in_child(0, ask_daemon, args);
}

int stand_in_for_fusermount(const char *link) {
  char control[CMSG_SPACE(sizeof(int))] __attribute__((aligned(8))) = {0}, byte = 0;
  struct msghdr message = {
      .msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
  struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
  *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(rights), &(int){DAEMONS_DEVICE_FD}, sizeof(int));
  return sendmsg(number(link), &message, 0) != 1;
}
