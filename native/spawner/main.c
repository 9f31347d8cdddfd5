// The spawner: makes the system calls that Node lacks, and forks so that the server never has to.
//
// It reads plans from stdin, runs each in a child, and reports on stdout. Numbers are little-endian.
//   request: u32 id, u32 size, the plan
//   reply:   u32 id, u32 wait status, u32 size, what the plan printed
// It exits when stdin closes, and unfinished plans die with it. As a VM's first process it does the same for the host.
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "steps.h"

enum { MAX_REPORT_BYTES = 4096 };

struct job {
  struct job *next;
  uint32_t id;
  pid_t pid;
  int output;
};

static struct job *jobs;

static void read_request(void *into, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = read(STDIN_FILENO, (char *)into + done, size - done);
    if (count <= 0) exit(0);
    done += count;
  }
}

static void reply(uint32_t id, uint32_t status, int output) {
  struct {
    uint32_t id, status, size;
    char text[MAX_REPORT_BYTES];
  } message = {.id = id, .status = status};
  ssize_t count = pread(output, message.text, sizeof message.text, 0);
  message.size = count > 0 ? count : 0;
  size_t size = sizeof message - sizeof message.text + message.size;
  for (size_t done = 0; done < size; done += count) {
    count = write(STDOUT_FILENO, (char *)&message + done, size - done);
    if (count < 0) exit(0);
  }
  close(output);
}

static _Noreturn void become_job(pid_t spawner, int output, char *plan, size_t size) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != spawner) _exit(1);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  closefrom(STDERR_FILENO + 1);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  run_plan(plan, size);
}

static void start_job(void) {
  uint32_t header[2];
  read_request(header, sizeof header);
  char *plan = calloc(1, (size_t)header[1] + 1);
  struct job *job = malloc(sizeof *job);
  int output = memfd_create("plan-output", MFD_CLOEXEC);
  if (!plan || !job || output < 0) err(1, "accept a plan");
  read_request(plan, header[1]);

  pid_t spawner = getpid(), pid = fork();
  if (pid == 0) become_job(spawner, output, plan, header[1]);
  free(plan);
  if (pid < 0) {
    static const char reason[] = "fork: the host has no room for another process";
    if (write(output, reason, sizeof reason - 1) < 0) warn("report a failed fork");
    reply(header[0], W_EXITCODE(1, 0), output);
    free(job);
    return;
  }
  *job = (struct job){.next = jobs, .id = header[0], .pid = pid, .output = output};
  jobs = job;
}

static void reap_children(void) {
  int status;
  for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    struct job **link = &jobs;
    while (*link && (*link)->pid != pid) link = &(*link)->next;
    struct job *job = *link;
    // In a VM the only orphan is the agent.
    if (!job && getpid() == 1) power_off();
    if (!job) continue;
    *link = job->next;
    reply(job->id, status, job->output);
    free(job);
  }
}

int main(void) {
  // libfuse sets this for fusermount, which in a daemon's jail is this program.
  if (getenv("_FUSE_COMMFD")) return stand_in_for_fusermount(getenv("_FUSE_COMMFD"));

  if (getpid() == 1) set_up_guest();

  // Sandboxes become our children when their runtime exits. The host's PID 1 may not be one that reaps.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  umask(0);
  fcntl(STDIN_FILENO, F_SETFL, 0);
  fcntl(STDOUT_FILENO, F_SETFL, 0);

  sigset_t child_exits;
  sigemptyset(&child_exits);
  sigaddset(&child_exits, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_exits, NULL);
  struct pollfd sources[] = {
      {.fd = STDIN_FILENO, .events = POLLIN},
      {.fd = signalfd(-1, &child_exits, SFD_CLOEXEC), .events = POLLIN},
  };
  for (;;) {
    if (poll(sources, 2, -1) < 0) {
      if (errno == EINTR) continue;
      err(1, "poll");
    }
    struct signalfd_siginfo delivered;
    if (sources[1].revents && read(sources[1].fd, &delivered, sizeof delivered) > 0) reap_children();
    if (sources[0].revents) start_job();
  }
}
