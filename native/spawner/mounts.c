// Steps that build a sandbox's mounts, in a mount namespace that the host never sees.
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "steps.h"

// C libraries before glibc 2.36 lack the new mount calls, and the kernel's header clashes with later ones.
enum { CLONE_TREE = 1, FROM_EMPTY_PATH = 0x4, TO_EMPTY_PATH = 0x40 };
enum { READ_ONLY = 0x1, NO_SETUID = 0x2, NO_DEVICES = 0x4, IDMAPPED = 0x100000 };

struct attributes {
  unsigned long long set, clear, propagation, user_namespace;
};

static int clone_mount(const char *source, struct attributes attributes) {
  int tree = must(syscall(SYS_open_tree, AT_FDCWD, source, CLONE_TREE | O_CLOEXEC), "clone the mount");
  must(syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes), "set attributes");
  return tree;
}

static void attach(int tree, const char *target) {
  must(syscall(SYS_move_mount, tree, "", AT_FDCWD, target, FROM_EMPTY_PATH), "attach");
  close(tree);
}

static void bind(const char *source, const char *target, struct attributes attributes) {
  attach(clone_mount(source, attributes), target);
}

void step_private_mounts(char **args) {
  (void)args;
  must(unshare(CLONE_NEWNS), "make a mount namespace");
  must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "stop propagation");
}

void step_mount_tmpfs(char **args) {
  must(mount("tmpfs", args[0], "tmpfs", MS_NOSUID, args[1]), "mount");
}

void act_as(unsigned id) {
  if (id != 0) keep_capabilities(1);
  setfsuid(id);
  setfsgid(id);
  if (id == 0) keep_capabilities(0);
  // Changing an id cancelled this.
  must(prctl(PR_SET_PDEATHSIG, SIGKILL), "tie the plan to the spawner");
}

void step_mount_overlay(char **args) {
  // Overlayfs writes to the upper layer as its mounter.
  act_as(number(args[2]));
  must(mount("overlay", args[0], "overlay", MS_NODEV, args[1]), "mount");
  act_as(0);
}

void move_mount_onto(const char *source, int folder) {
  must(syscall(SYS_move_mount, AT_FDCWD, source, folder, "", TO_EMPTY_PATH), "attach");
}

void step_cover(char **args) {
  bind(args[0], args[1], (struct attributes){.set = READ_ONLY | NO_SETUID | NO_DEVICES});
}

void step_bind_file(char **args) {
  write_text(args[1], O_CREAT | O_EXCL, "");
  step_cover(args);
}

void step_bind_folder(char **args) {
  bind(args[0], args[1], (struct attributes){.set = NO_SETUID | NO_DEVICES | (args[2] ? READ_ONLY : 0)});
}

void step_cover_inside(char **args) {
  char text[16] = {0}, path[64];
  must(read(must(open(args[2], O_RDONLY | O_CLOEXEC), "open the pid file"), text, sizeof text - 1), "read the pid");
  snprintf(path, sizeof path, "/proc/%lu/ns/mnt", number(text));
  int tree = clone_mount(args[1], (struct attributes){.set = READ_ONLY | NO_SETUID | NO_DEVICES});
  must(setns(must(open(path, O_RDONLY | O_CLOEXEC), "find the sandbox"), CLONE_NEWNS), "enter the sandbox's mounts");
  attach(tree, args[0]);
}

void step_bind_idmapped(char **args) {
  int user_namespace = must(open(args[2], O_RDONLY | O_CLOEXEC), "open the user namespace");
  unsigned long long flags = IDMAPPED | NO_DEVICES | (args[3] ? READ_ONLY : 0);
  bind(args[0], args[1], (struct attributes){.set = flags, .user_namespace = user_namespace});
  close(user_namespace);
}

static void change_all(const char *target, struct attributes attributes) {
  must(syscall(SYS_mount_setattr, AT_FDCWD, target, AT_RECURSIVE, &attributes, sizeof attributes), "set attributes");
}

void step_make_read_only(char **args) {
  change_all(args[0], (struct attributes){.set = READ_ONLY});
}

void step_confine(char **args) {
  change_all("/", (struct attributes){.set = READ_ONLY | NO_SETUID | NO_DEVICES});
  bind(args[0], args[0], (struct attributes){.clear = READ_ONLY});
}
