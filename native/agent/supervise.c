// Turns a worker into a service's supervisor, which stays root: it keeps the log, and restarts what fails.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "loop.h"
#include "tree.h"
#include "worker.h"

enum { MAX_LOG_BYTES = 1024 * 1024, FIRST_DELAY_MS = 100, MAX_DELAY_MS = 30 * 1000, STEADY_MS = 10 * 1000 };
enum { NOT_ENDED = -1, CANNOT_START = W_EXITCODE(126, 0), MAX_LAST_READS = 16 };

static char *log_path;
static int log_fd = -1;

static void make_log_folder(void) {
  for (char *slash = log_path; (slash = strchr(slash + 1, '/'));) {
    *slash = '\0';
    mkdir(log_path, 0755);
    *slash = '/';
  }
}

// The file is opened afresh if it is full or was removed. A full disk costs the log its lines, and the service nothing.
static void write_log(const char *bytes, size_t size) {
  struct stat status;
  // gVisor still counts a link to a file that was removed.
  bool is_open = log_fd >= 0 && fstat(log_fd, &status) == 0 && status.st_nlink > 0 && access(log_path, F_OK) == 0;
  if (is_open && status.st_size >= MAX_LOG_BYTES) {
    char *older = format("%s.1", log_path);
    rename(log_path, older);
    free(older);
    is_open = false;
  }
  if (!is_open) {
    close(log_fd);
    make_log_folder();
    log_fd = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
  }
  if (write(log_fd, bytes, size) < 0) return;
}

static void note(char *text) {
  char time_text[32];
  strftime(time_text, sizeof time_text, "%FT%TZ", gmtime(&(time_t){time(NULL)}));
  char *line = format("glovebox %s: %s\n", time_text, text);
  write_log(line, strlen(line));
  free(line);
  free(text);
}

static ssize_t copy_output(int output) {
  static char bytes[CHUNK_BYTES];
  ssize_t size = read(output, bytes, sizeof bytes);
  if (size > 0) write_log(bytes, size);
  return size;
}

static _Noreturn void become_service(const struct user *user, const struct launch *launch, int output) {
  setpgid(0, 0);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  // The program can then open its output again as /dev/stdout.
  if (fchown(output, user->uid, user->gid) < 0) _exit(126);
  become_user(user);
  if (chdir(launch->folder) == 0) execute(launch);
  dprintf(STDERR_FILENO, "Cannot run %s in %s: %m\n", launch->arguments[0], launch->folder);
  _exit(127);
}

// Returns how many there were.
static int kill_children(void) {
  int count = 0;
  DIR *table = opendir("/proc");
  for (struct dirent *entry; table && (entry = readdir(table));) {
    pid_t pid = atoi(entry->d_name), parent, session;
    if (pid > 1 && read_kin(pid, &parent, &session) && parent == getpid()) count += kill(pid, SIGKILL) == 0;
  }
  if (table) closedir(table);
  return count;
}

// They would keep the port that the next run needs. Orphans become our children, so this reaches those that left the group.
static void kill_descendants(pid_t group) {
  kill(-group, SIGKILL);
  for (int count; (count = kill_children()) > 0;) {
    while (count-- > 0) waitpid(-1, NULL, 0);
  }
}

// Says whether any child is left. Sets `status` if `first` is among those that have ended.
static bool reap(pid_t first, int *status) {
  int reaped_status;
  pid_t pid;
  while ((pid = waitpid(-1, &reaped_status, WNOHANG)) > 0) {
    if (pid == first && *status == NOT_ENDED) *status = reaped_status;
  }
  return pid == 0;
}

// Returns the wait status. What a successful run leaves in the background is part of it, and is waited for.
static int run_once(const struct user *user, const struct launch *launch, int exits) {
  int ends[2], status = NOT_ENDED;
  if (pipe2(ends, O_CLOEXEC) < 0) return CANNOT_START;
  pid_t child = fork();
  if (child == 0) become_service(user, launch, ends[1]);
  close(ends[1]);
  if (child < 0) status = CANNOT_START;
  struct pollfd sources[] = {{.fd = ends[0], .events = POLLIN}, {.fd = exits, .events = POLLIN}};
  while (reap(child, &status) && (status == NOT_ENDED || status == 0)) {
    struct signalfd_siginfo delivered;
    if (poll(sources, 2, -1) < 0) continue;
    if (sources[0].revents && copy_output(ends[0]) <= 0) sources[0].fd = -1;
    if (sources[1].revents && read(exits, &delivered, sizeof delivered) < 0) continue;
  }
  if (status != 0 && child > 0) kill_descendants(child);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  for (int reads = 0; reads < MAX_LAST_READS && copy_output(ends[0]) > 0; reads++) {}
  close(ends[0]);
  return status;
}

void serve_supervise(const struct user *user, struct reader *request) {
  log_path = take_path(request, user);
  struct launch launch = take_launch(user, request);
  or_fail(prctl(PR_SET_CHILD_SUBREAPER, 1));

  sigset_t child_exits;
  sigemptyset(&child_exits);
  sigaddset(&child_exits, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_exits, NULL);
  int exits = or_fail(signalfd(-1, &child_exits, SFD_CLOEXEC));
  or_fail(setsid());
  connect_pipes(false);
  // The agent takes this as it takes a command's exec: it has started.
  or_fail(dup3(STDIN_FILENO, AGENT_FD, O_CLOEXEC));

  for (int delay_ms = FIRST_DELAY_MS;; delay_ms = delay_ms < MAX_DELAY_MS / 2 ? 2 * delay_ms : MAX_DELAY_MS) {
    int64_t started_at_ms = now_ms();
    note(format("starting"));
    int status = run_once(user, &launch, exits);
    if (status == 0) break;
    if (now_ms() - started_at_ms >= STEADY_MS) delay_ms = FIRST_DELAY_MS;
    if (WIFEXITED(status)) note(format("exit status %d; restarting in %d ms", WEXITSTATUS(status), delay_ms));
    else note(format("ended by signal %d; restarting in %d ms", WTERMSIG(status), delay_ms));
    poll(NULL, 0, delay_ms);
  }
  note(format("finished"));
  _exit(0);
}
