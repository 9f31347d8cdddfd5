// The step that comes just before runsc, which so has no more rights on the host than the sandbox's own root.
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "network.h"
#include "steps.h"

static void enter(const char *path, int kind) {
  int namespace = must(open(path, O_RDONLY | O_CLOEXEC), "open a namespace");
  must(setns(namespace, kind), "enter a namespace");
  close(namespace);
}

void step_enter_for_gvisor(char **args) {
  enter(args[1], CLONE_NEWNET);
  // runsc copies the addresses, and routes each one's network to `lo`. These cover all, even while it restores sockets.
  if (raise_loopback()) add_loopback_address(AF_INET6, "100::53", 0);
  add_loopback_address(AF_INET, "127.0.0.54", 0);

  enter(args[0], CLONE_NEWUSER);
  // One for the kernel and one for the gofer, which so lose their rights over this one.
  write_text("/proc/sys/user/max_user_namespaces", 0, "2");
  must(setgroups(0, NULL), "leave the host's groups");
  must(setresgid(0, 0, 0), "change group");
  must(setresuid(0, 0, 0), "change user");
  must(prctl(PR_SET_PDEATHSIG, SIGKILL), "tie the plan to the spawner");
}
