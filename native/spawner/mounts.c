// Steps that build a sandbox's mounts, in a mount namespace that the host never sees.
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "steps.h"

// C libraries before glibc 2.36 lack the new mount calls, and the kernel's header clashes with later ones.
enum { CLONE_TREE = 1, FROM_EMPTY_PATH = 4, READ_ONLY = 0x1, NO_SETUID = 0x2, NO_DEVICES = 0x4, IDMAPPED = 0x100000 };

struct attributes {
  unsigned long long set, clear, propagation, user_namespace;
};

static void bind(const char *source, const char *target, struct attributes attributes) {
  int tree = must(syscall(SYS_open_tree, AT_FDCWD, source, CLONE_TREE | O_CLOEXEC), "clone the mount");
  must(syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH, &attributes, sizeof attributes), "set attributes");
  must(syscall(SYS_move_mount, tree, "", AT_FDCWD, target, FROM_EMPTY_PATH), "attach");
  close(tree);
}

void step_private_mounts(char **args) {
  (void)args;
  must(unshare(CLONE_NEWNS), "make a mount namespace");
  must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "stop propagation");
}

void step_mount_tmpfs(char **args) {
  must(mount("tmpfs", args[0], "tmpfs", MS_NOSUID, args[1]), "mount");
}

void step_mount_overlay(char **args) {
  // Overlayfs writes to the upper layer as its mounter, and the host's root has no id on an idmapped mount.
  keep_capabilities(1);
  setfsuid(number(args[2]));
  setfsgid(number(args[2]));
  must(mount("overlay", args[0], "overlay", MS_NODEV, args[1]), "mount");
  setfsuid(0);
  setfsgid(0);
  keep_capabilities(0);
  // Changing an id cancelled this.
  must(prctl(PR_SET_PDEATHSIG, SIGKILL), "tie the plan to the spawner");
}

void step_bind_file(char **args) {
  write_text(args[1], O_CREAT | O_EXCL, "");
  bind(args[0], args[1], (struct attributes){.set = READ_ONLY | NO_SETUID | NO_DEVICES});
}

void step_bind_idmapped(char **args) {
  int user_namespace = must(open(args[2], O_RDONLY | O_CLOEXEC), "open the user namespace");
  unsigned long long flags = IDMAPPED | NO_DEVICES | (args[3] ? READ_ONLY : 0);
  bind(args[0], args[1], (struct attributes){.set = flags, .user_namespace = user_namespace});
  close(user_namespace);
}

void step_make_read_only(char **args) {
  struct attributes attributes = {.set = READ_ONLY};
  must(syscall(SYS_mount_setattr, AT_FDCWD, args[0], AT_RECURSIVE, &attributes, sizeof attributes), "set attributes");
}
