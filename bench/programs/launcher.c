// Starts one fixed command on request and notes when it first prints. Node's own fork would cost more than bash does.
//
//   launcher ROOT UID FOLDER PROGRAM [ARGUMENT...]     An argument "{}" becomes the request's number.
//
// It accepts one connection on descriptor 3. A request is a u32, and `struct reply` follows when the output ends.
#include <err.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { LISTENER = 3, MAX_RUNS = 512 };

struct reply {
  uint32_t number, size;
  uint64_t first_output_ns;
  char output[496];
};

// Entry 0 is the connection, and the rest are the commands that are running.
static struct pollfd sources[1 + MAX_RUNS];
static struct reply replies[1 + MAX_RUNS];
static size_t count = 1;

static void start(uint32_t number, char **command) {
  int ends[2];
  if (count > MAX_RUNS || pipe2(ends, O_CLOEXEC) < 0) errx(1, "too many commands at once");
  pid_t pid = fork();
  if (pid < 0) err(1, "fork");
  if (pid == 0) {
    char name[16];
    snprintf(name, sizeof name, "%u", number);
    for (char **word = command; *word; word++)
      if (strcmp(*word, "{}") == 0) *word = name;
    signal(SIGCHLD, SIG_DFL);
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    execv(command[0], command);
    err(127, "%s", command[0]);
  }
  close(ends[1]);
  sources[count] = (struct pollfd){.fd = ends[0], .events = POLLIN};
  replies[count++] = (struct reply){.number = number};
}

static void read_output(size_t index) {
  struct reply *reply = &replies[index];
  ssize_t size = read(sources[index].fd, reply->output + reply->size, sizeof reply->output - reply->size);
  if (size > 0) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (reply->size == 0) reply->first_output_ns = now.tv_sec * 1000000000ULL + now.tv_nsec;
    reply->size += size;
    return;
  }
  send(sources[0].fd, reply, sizeof *reply, MSG_NOSIGNAL);
  close(sources[index].fd);
  sources[index] = sources[--count];
  *reply = replies[count];
}

int main(int argc, char **argv) {
  if (argc < 5) errx(2, "usage: launcher ROOT UID FOLDER PROGRAM [ARGUMENT...]");
  uid_t uid = atoi(argv[2]);
  if (chroot(argv[1]) < 0 || chdir(argv[3]) < 0) err(1, "enter %s", argv[1]);
  if (setgroups(0, NULL) < 0 || setgid(uid) < 0 || setuid(uid) < 0) err(1, "become user %u", uid);
  signal(SIGCHLD, SIG_IGN);
  sources[0] = (struct pollfd){.fd = accept4(LISTENER, NULL, NULL, SOCK_CLOEXEC), .events = POLLIN};
  if (sources[0].fd < 0) err(1, "accept");
  close(LISTENER);

  for (;;) {
    if (poll(sources, count, -1) < 0) err(1, "poll");
    for (size_t index = count - 1; index > 0; index--)
      if (sources[index].revents) read_output(index);
    if (!sources[0].revents) continue;
    uint32_t number;
    if (recv(sources[0].fd, &number, sizeof number, MSG_WAITALL) != sizeof number) break;
    start(number, argv + 4);
  }
  // With SIGCHLD ignored, this returns once every child has ended.
  wait(NULL);
}
