// Starts a command. Its worker sends back the command's pipes, then executes it, which closes the socket.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "commands.h"
#include "loop.h"
#include "workers.h"

struct spawn {
  struct worker *worker;
  struct process *process;
};

static void release(struct stream *stream) {
  struct spawn *spawn = stream->state;
  // If the host left before it learnt the pid, the program may be running with no one to know.
  if (spawn->worker->pid) kill(-spawn->worker->pid, SIGKILL);
  worker_stop(spawn->worker);
  spawn->process->holders--;
  free(spawn);
}

// The descriptors come in this order: stdout or the terminal, stderr unless a terminal, and input if any.
static void adopt_descriptors(struct process *process, const struct cmsghdr *control) {
  int fds[3];
  size_t count = (control->cmsg_len - CMSG_LEN(0)) / sizeof *fds;
  if (count > 3) count = 3;
  memcpy(fds, CMSG_DATA(control), count * sizeof *fds);
  int *places[] = {&process->sources[0], process->flags & SPAWN_PTY ? &process->input : &process->sources[1],
                   &process->input};
  for (size_t i = 0; i < count; i++) {
    fcntl(fds[i], F_SETFL, O_NONBLOCK);
    *places[i] = fds[i];
  }
}

static void read_from_worker(void *owner, int fd) {
  struct stream *stream = owner;
  struct spawn *spawn = stream->state;
  struct process *process = spawn->process;
  uint8_t bytes[16];
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(3 * sizeof(int))];
  struct iovec part = {bytes, sizeof bytes};
  struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};

  ssize_t size = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0 && (errno == EAGAIN || errno == ECONNRESET)) return;
  if (size > 0 && bytes[0] == FRAME_END) {
    return stream_end(stream, take_u32(&(struct reader){.at = bytes + 1, .left = size - 1}));
  }
  if (size > 0 && message.msg_flags & MSG_CTRUNC) return stream_end(stream, EMFILE);
  if (size > 0 && CMSG_FIRSTHDR(&message)) return adopt_descriptors(process, CMSG_FIRSTHDR(&message));
  if (process->sources[0] < 0) return stream_end(stream, FAILED_WORKER_DIED);

  process->started = true;
  spawn->worker->pid = 0;
  release(stream);
  follow_process(stream, process, 0);
}

static void write_to_worker(void *owner, int fd) {
  (void)fd;
  worker_flush(owner);
}

static void advance(struct stream *stream) {
  struct worker *worker = ((struct spawn *)stream->state)->worker;
  if (worker->first) loop_await(worker->socket, POLLOUT, write_to_worker, worker);
  loop_await(worker->socket, POLLIN, read_from_worker, stream);
}

void open_spawn(struct stream *stream, struct reader request) {
  static const struct stream_kind kind = {.advance = advance, .release = release};
  uint8_t flags = take_u8(&request);
  uint64_t timeout_ms = take_u64(&request);
  struct reader description = take_bytes(&request), launch = take_bytes(&request);
  bool is_launch = launch.left > 0 && (launch.at[0] == OP_SPAWN || launch.at[0] == OP_SUPERVISE);
  if (request.failed || !is_launch) return stream_end(stream, EPROTO);

  struct process *process = process_add();
  if (!process) return stream_end(stream, FAILED_TOO_MANY_PROCESSES);
  struct worker *worker = worker_start(launch);
  if (!worker) return stream_end(stream, errno);
  process->pid = worker->pid;
  process->flags = flags;
  process->holders++;
  if (timeout_ms > 0 && timeout_ms < INT64_MAX / 2) process->deadline_ms = now_ms() + timeout_ms;
  put_raw(&process->description, description.at, description.left);

  struct spawn *spawn = stream->state = allocate(sizeof *spawn);
  *spawn = (struct spawn){worker, process};
  stream->kind = &kind;
}
