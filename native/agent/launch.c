// Turns a worker into a command.
#include <errno.h>
#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "worker.h"

char **take_strings(struct reader *request) {
  size_t count = take_u32(request);
  if (count > request->left) worker_fail(EPROTO);
  char **strings = allocate((count + 1) * sizeof *strings);
  for (size_t i = 0; i < count; i++) strings[i] = take_string(request);
  return strings;
}

static void send_descriptors(const int *fds, size_t count) {
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(3 * sizeof *fds)] = {0};
  uint8_t type = FRAME_DATA;
  struct iovec part = {&type, 1};
  struct msghdr message = {
      .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_SPACE(count * sizeof *fds)};
  struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
  *rights = (struct cmsghdr){
      .cmsg_len = CMSG_LEN(count * sizeof *fds), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(rights), fds, count * sizeof *fds);
  or_fail(sendmsg(AGENT_FD, &message, MSG_NOSIGNAL));
}

// Makes `fd` one end of a new pipe, and returns the other.
static int pipe_at(int fd) {
  int ends[2], own = fd == STDIN_FILENO ? 0 : 1;
  or_fail(pipe2(ends, O_CLOEXEC));
  or_fail(dup2(ends[own], fd));
  return ends[1 - own];
}

void connect_pipes(bool with_stdin) {
  int fds[] = {pipe_at(STDOUT_FILENO), pipe_at(STDERR_FILENO), with_stdin ? pipe_at(STDIN_FILENO) : -1};
  send_descriptors(fds, with_stdin ? 3 : 2);
}

static void connect_terminal(const struct winsize *size) {
  int master, terminal;
  or_fail(openpty(&master, &terminal, NULL, NULL, size));
  struct termios modes;
  or_fail(tcgetattr(terminal, &modes));
  modes.c_iflag |= IUTF8;
  or_fail(tcsetattr(terminal, TCSANOW, &modes));
  or_fail(ioctl(terminal, TIOCSCTTY, 0));
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) or_fail(dup2(terminal, fd));
  send_descriptors((int[]){master, master}, 2);
  close(master);
  close(terminal);
}

struct launch take_launch(const struct user *user, struct reader *request) {
  struct launch launch = {.flags = take_u8(request)};
  launch.size.ws_col = take_u32(request);
  launch.size.ws_row = take_u32(request);
  launch.folder = take_path(request, user);
  // As at a login. Images' users, such as nobody, often have no home.
  if (strcmp(launch.folder, format("%s/.", user->home)) == 0 && access(user->home, F_OK) < 0) launch.folder = "/";
  launch.arguments = take_strings(request);
  char **variables = take_strings(request);
  if (request->failed || !launch.arguments[0]) worker_fail(EPROTO);

  clearenv();
  setenv("HOME", user->home, 1);
  setenv("USER", user->name, 1);
  setenv("LOGNAME", user->name, 1);
  for (; *variables; variables++) putenv(*variables);
  return launch;
}

void execute(const struct launch *launch) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  execvp(launch->arguments[0], launch->arguments);
}

void serve_spawn(const struct user *user, struct reader *request) {
  struct launch launch = take_launch(user, request);
  // The pipes are made as the user, who can then open them again as /dev/stdout and /dev/stderr.
  or_fail(setsid());
  become_user(user);
  if (chdir(launch.folder) < 0) worker_fail(FAILED_WORKING_FOLDER);
  if (launch.flags & SPAWN_PTY) connect_terminal(&launch.size);
  else connect_pipes(launch.flags & SPAWN_STDIN);
  execute(&launch);
  worker_fail(errno);
}
