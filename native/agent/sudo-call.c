// The stand-in: it makes the call, passes signals on, and ends as sudo did.
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sudo.h"
#include "worker.h"

static void put_strings(struct buffer *to, char **strings) {
  uint32_t count = 0;
  while (strings[count]) count++;
  put_u32(to, count);
  for (; *strings; strings++) put_string(to, *strings);
}

static struct cmsghdr *fill(struct cmsghdr *control, int type, const void *bytes, size_t size) {
  *control = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = type};
  memcpy(CMSG_DATA(control), bytes, size);
  return control;
}

static int call(char **arguments) {
  // A closed one cannot be sent, and must not become the folder or the socket.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  int folder = open("/proc/self/cwd", O_PATH);
  int fds[SUDO_DESCRIPTORS] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, folder >= 0 ? folder : open("/", O_PATH)};
  struct buffer body = {0};
  put_u32(&body, umask(0));
  put_strings(&body, arguments);
  put_strings(&body, environ);

  struct sudo_control control = {0};
  struct iovec size = {&(uint32_t){body.size}, sizeof(uint32_t)};
  struct msghdr message = {.msg_iov = &size, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  struct ucred caller = {getpid(), getuid(), getgid()};
  struct cmsghdr *first = fill(CMSG_FIRSTHDR(&message), SCM_CREDENTIALS, &caller, sizeof caller);
  fill(CMSG_NXTHDR(&message, first), SCM_RIGHTS, fds, sizeof fds);

  int helper = socket(AF_UNIX, SOCK_STREAM, 0);
  bool is_sent = connect(helper, SUDO_ADDRESS) == 0 && sendmsg(helper, &message, MSG_NOSIGNAL) > 0 &&
                 write_all(helper, (struct reader){.at = body.bytes, .left = body.size});
  if (!is_sent) err(1, "cannot reach the sandbox's agent");
  return helper;
}

// Those that the caller ignores, as under nohup, stay ignored.
static int catch_signals(void) {
  static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2, SIGWINCH};
  sigset_t caught;
  sigemptyset(&caught);
  for (size_t i = 0; i < sizeof passed_on / sizeof *passed_on; i++) {
    struct sigaction action;
    if (sigaction(passed_on[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN) sigaddset(&caught, passed_on[i]);
  }
  sigprocmask(SIG_BLOCK, &caught, NULL);
  return signalfd(-1, &caught, 0);
}

static _Noreturn void end_as(int status) {
  if (WIFEXITED(status)) exit(WEXITSTATUS(status));
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, WTERMSIG(status));
  signal(WTERMSIG(status), SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &only, NULL);
  raise(WTERMSIG(status));
  exit(128 + WTERMSIG(status));
}

void sudo_stand_in(char **arguments) {
  // Root needs no help.
  if (getuid() == 0 || access(SUDO_PROGRAM, X_OK) < 0) {
    execv(SUDO_PROGRAM, arguments);
    err(127, SUDO_PROGRAM);
  }
  int helper = call(arguments), status;
  struct pollfd sources[] = {{.fd = helper, .events = POLLIN}, {.fd = catch_signals(), .events = POLLIN}};
  while (poll(sources, 2, -1) < 0 || !sources[0].revents) {
    struct signalfd_siginfo delivered;
    if (!sources[1].revents || read(sources[1].fd, &delivered, sizeof delivered) < 0) continue;
    // A terminal signals a whole group, and sudo is not in ours.
    uint8_t signal = delivered.ssi_signo | (delivered.ssi_code == SI_KERNEL ? SUDO_TO_GROUP : 0);
    send(helper, &signal, 1, MSG_NOSIGNAL);
  }
  if (recv(helper, &status, sizeof status, MSG_WAITALL) != sizeof status) errx(1, "cannot start " SUDO_PROGRAM);
  end_as(status);
}
