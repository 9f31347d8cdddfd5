// The helper: root, with no more capabilities than a command. It believes only the kernel about who calls.
#include <err.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loop.h"
#include "sudo.h"
#include "tree.h"
#include "worker.h"
#include "workers.h"

enum { CALLER_FD = AGENT_FD, BACKLOG = 256, MAX_CALL_BYTES = 8 * 1024 * 1024 };

struct call {
  struct ucred caller;
  int fds[SUDO_DESCRIPTORS];
  mode_t umask;
  char **arguments, **environment;
};

static int listener = -1;

void sudo_start(void) {
  listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (bind(listener, SUDO_ADDRESS) < 0 || listen(listener, BACKLOG) < 0) err(1, "listen for sudo");
}

static void accept_call(void *owner, int fd) {
  (void)owner;
  int caller = accept(fd, NULL, NULL);
  if (caller < 0) return;
  if (fork() == 0) become_helper(caller, SUDO_HELPER_NAME);
  close(caller);
}

void sudo_advance(void) {
  loop_await(listener, POLLIN, accept_call, NULL);
}

static void require(bool condition) {
  if (!condition) _exit(1);
}

static void take_control(struct msghdr *message, int type, void *into, size_t size) {
  struct cmsghdr *control = CMSG_FIRSTHDR(message);
  while (control && control->cmsg_type != type) control = CMSG_NXTHDR(message, control);
  require(control && control->cmsg_len == CMSG_LEN(size));
  memcpy(into, CMSG_DATA(control), size);
}

static struct call receive_call(void) {
  struct call call;
  struct sudo_control control;
  uint32_t size;
  struct iovec head = {&size, sizeof size};
  struct msghdr message = {.msg_iov = &head, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  require(setsockopt(CALLER_FD, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0);
  require(recvmsg(CALLER_FD, &message, 0) == sizeof size && size <= MAX_CALL_BYTES);
  take_control(&message, SCM_CREDENTIALS, &call.caller, sizeof call.caller);
  take_control(&message, SCM_RIGHTS, call.fds, sizeof call.fds);

  uint8_t *bytes = allocate(size);
  require(recv(CALLER_FD, bytes, size, MSG_WAITALL) == size);
  struct reader body = {.at = bytes, .left = size};
  call.umask = take_u32(&body);
  call.arguments = take_strings(&body);
  call.environment = take_strings(&body);
  require(!body.failed && call.arguments[0] && call.caller.pid > 0);
  return call;
}

static void take_groups_of(pid_t pid) {
  FILE *status = fopen(format("/proc/%d/status", pid), "re");
  require(status);
  char *line = NULL, *end;
  do require(getline(&line, &(size_t){0}, status) > 0);
  while (strncmp(line, "Groups:", strlen("Groups:")) != 0);
  struct buffer gids = {0};
  line += strlen("Groups:");
  for (gid_t gid; gid = strtoul(line, &end, 10), end > line; line = end) put_u32(&gids, gid);
  require(setgroups(gids.size / sizeof(gid_t), (const gid_t *)gids.bytes) == 0);
}

static _Noreturn void become_sudo(const struct call *call) {
  // First, while its ids are still its tracer's.
  require(prctl(PR_SET_DUMPABLE, 1) == 0 && ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
  take_groups_of(call->caller.pid);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) require(dup2(call->fds[fd], fd) == fd);
  require(setsid() > 0 && setgid(call->caller.gid) == 0 && fchdir(call->fds[SUDO_DESCRIPTORS - 1]) == 0);
  closefrom(STDERR_FILENO + 1);
  umask(call->umask);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);

  struct stat program;
  if (stat(SUDO_PROGRAM, &program) < 0 || program.st_uid != 0 || !(program.st_mode & S_ISUID))
    errx(1, SUDO_PROGRAM " must be owned by root and have the setuid bit set");
  execve(SUDO_PROGRAM, call->arguments, call->environment);
  err(1, SUDO_PROGRAM);
}

void sudo_helper_main(void) {
  struct call call = receive_call();
  sigset_t child_exit;
  sigemptyset(&child_exit);
  sigaddset(&child_exit, SIGCHLD);
  int exits = signalfd(-1, &child_exit, 0), status;
  pid_t child = fork();
  require(child >= 0);
  if (child == 0) become_sudo(&call);
  for (int i = 0; i < SUDO_DESCRIPTORS; i++) close(call.fds[i]);
  if (run_as_setuid(child, call.caller.uid) < 0) {
    kill(child, SIGKILL);
    _exit(1);
  }

  struct pollfd sources[] = {{.fd = CALLER_FD, .events = POLLIN}, {.fd = exits, .events = POLLIN}};
  while (waitpid(child, &status, WNOHANG) == 0) {
    struct signalfd_siginfo delivered;
    uint8_t signal;
    if (poll(sources, 2, -1) < 0 || (sources[1].revents && read(exits, &delivered, sizeof delivered) > 0)) continue;
    if (read(CALLER_FD, &signal, 1) == 1) {
      kill(signal & SUDO_TO_GROUP ? -child : child, signal & ~SUDO_TO_GROUP);
    } else {
      // The caller was killed, as all of a command is when the host ends it.
      signal_tree(child, SIGKILL);
      _exit(1);
    }
  }
  _exit(send(CALLER_FD, &status, sizeof status, MSG_NOSIGNAL) < 0);
}
