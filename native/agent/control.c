// Lists running commands, and gives them input, signals and terminal sizes.
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "commands.h"
#include "gvisor.h"
#include "loop.h"
#include "tree.h"

static bool is_running(const struct process *process) {
  return process->started && !process->reaped;
}

// Ends the stream if the request names no running process.
static struct process *take_running(struct stream *stream, struct reader *request) {
  struct process *process = process_find(take_u32(request));
  if (process && is_running(process)) return process;
  stream_end(stream, ESRCH);
  return NULL;
}

static void free_state(struct stream *stream) {
  free(stream->state);
}

static void advance_list(struct stream *stream) {
  uint64_t *listed_down_to = stream->state;
  for (const struct process *process = processes; process; process = process->next) {
    if (process->serial >= *listed_down_to || !is_running(process)) continue;
    if (stream->credit <= 0) return;
    uint8_t head[12];
    memcpy(head, &process->pid, 4);
    memcpy(head + 4, &process->dropped_bytes, 8);
    stream_send(stream, head, sizeof head, process->description.bytes, process->description.size);
    *listed_down_to = process->serial;
  }
  stream_end(stream, 0);
}

void open_list_processes(struct stream *stream, struct reader request) {
  static const struct stream_kind kind = {.advance = advance_list, .release = free_state};
  (void)request;
  uint64_t *listed_down_to = stream->state = allocate(sizeof *listed_down_to);
  *listed_down_to = UINT64_MAX;
  stream->kind = &kind;
}

struct input {
  struct process *process;
  size_t written, size;
  uint8_t bytes[];
};

static void wake(void *owner, int fd) {
  (void)owner;
  (void)fd;
}

// The stream ends when the process has taken every byte, which is what slows a fast writer down.
static void advance_input(struct stream *stream) {
  struct input *input = stream->state;
  int fd = input->process->input;
  if (fd < 0) return stream_end(stream, input->process->exited ? ESRCH : FAILED_NO_STDIN);
  ssize_t size = write(fd, input->bytes + input->written, input->size - input->written);
  if (size < 0 && errno != EAGAIN) return stream_end(stream, FAILED_NO_STDIN);
  if (size > 0) input->written += size;
  if (input->written == input->size) return stream_end(stream, 0);
  loop_await(fd, POLLOUT, wake, NULL);
}

static void release_input(struct stream *stream) {
  ((struct input *)stream->state)->process->holders--;
  free(stream->state);
}

void open_input(struct stream *stream, struct reader request) {
  static const struct stream_kind kind = {.advance = advance_input, .release = release_input};
  struct process *process = take_running(stream, &request);
  if (!process) return;
  bool for_terminal = take_u8(&request);
  struct reader bytes = take_bytes(&request);
  if (for_terminal != (bool)(process->flags & SPAWN_PTY)) return stream_end(stream, FAILED_WRONG_INPUT);

  struct input *input = stream->state = allocate(sizeof *input + bytes.left);
  *input = (struct input){.process = process, .size = bytes.left};
  memcpy(input->bytes, bytes.at, bytes.left);
  process->holders++;
  stream->kind = &kind;
}

void open_close_stdin(struct stream *stream, struct reader request) {
  struct process *process = take_running(stream, &request);
  if (!process) return;
  if (process->flags & SPAWN_PTY) return stream_end(stream, FAILED_WRONG_INPUT);
  loop_close(&process->input);
  stream_end(stream, 0);
}

void open_signal(struct stream *stream, struct reader request) {
  struct process *process = take_running(stream, &request);
  if (!process) return;
  signal_tree(process->pid, take_u8(&request));
  stream_end(stream, 0);
}

void open_resize(struct stream *stream, struct reader request) {
  struct process *process = take_running(stream, &request);
  if (!process) return;
  if (!(process->flags & SPAWN_PTY)) return stream_end(stream, FAILED_WRONG_INPUT);
  struct winsize size = {0};
  size.ws_col = take_u32(&request);
  size.ws_row = take_u32(&request);
  if (ioctl(process->input, TIOCSWINSZ, &size) < 0) return stream_end(stream, errno);
  gvisor_announce_resize(process->pid);
  stream_end(stream, 0);
}
