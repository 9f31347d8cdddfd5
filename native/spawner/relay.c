#include "relay.h"

#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "steps.h"

enum { PORT = 80, BUFFER_BYTES = 128 * 1024, RETRY_US = 100 * 1000, MAX_WAIT_US = 30 * 1000 * 1000 };

int listen_for_relay(void) {
  int listener = must(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "make a socket");
  must(ioctl(listener, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}), "bring lo up");
  must(setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "turn delays off");
  struct sockaddr_in address = {AF_INET, htons(PORT), {htonl(INADDR_LOOPBACK)}, {0}};
  must(bind(listener, (struct sockaddr *)&address, sizeof address), "bind");
  must(listen(listener, SOMAXCONN), "listen");
  return listener;
}

// Waits, so that a restart of the server only delays a call.
static int dial(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
  int fd = socket(AF_UNIX, SOCK_STREAM, 0);
  for (long waited = 0; connect(fd, (struct sockaddr *)&address, sizeof address) < 0; waited += RETRY_US) {
    if (waited > MAX_WAIT_US) _exit(1);
    usleep(RETRY_US);
  }
  return fd;
}

static bool pass_on(int from, int to) {
  static char buffer[BUFFER_BYTES];
  ssize_t size = read(from, buffer, sizeof buffer);
  for (ssize_t done = 0, count; done < size; done += count) {
    if ((count = send(to, buffer + done, size - done, MSG_NOSIGNAL)) < 0) return false;
  }
  return size > 0;
}

// The two sides take turns, as in HTTP, so writes may block.
static _Noreturn void carry(int client, const char *path) {
  struct pollfd ends[] = {{.fd = client, .events = POLLIN}, {.fd = dial(path), .events = POLLIN}};
  while (poll(ends, 2, -1) > 0) {
    int side = ends[1].revents != 0;
    if (!pass_on(ends[side].fd, ends[!side].fd)) break;
  }
  _exit(0);
}

void relay(int listener, const char *socket_path, pid_t daemon) {
  sigset_t child_exits;
  sigemptyset(&child_exits);
  sigaddset(&child_exits, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_exits, NULL);
  struct pollfd sources[] = {
      {.fd = listener, .events = POLLIN},
      {.fd = must(signalfd(-1, &child_exits, SFD_NONBLOCK), "watch the daemon"), .events = POLLIN},
  };
  for (;;) {
    for (struct signalfd_siginfo delivered; read(sources[1].fd, &delivered, sizeof delivered) > 0;) continue;
    for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) > 0;) {
      if (ended == daemon) _exit(0);
    }
    poll(sources, 2, -1);
    int client = accept(listener, NULL, NULL);
    if (client < 0) continue;
    if (fork() == 0) carry(client, socket_path);
    close(client);
  }
}
