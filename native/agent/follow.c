// A stream that follows one process. It stays open after the exit, until the host has acknowledged it all.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"

struct following {
  struct follower follower;
  struct process *process;
  bool exit_sent;
};

static void send_output(struct stream *stream, struct follower *follower, const struct output *output) {
  // The host sees the jump in offsets, and tells its client what was lost.
  if (follower->offset < output->start) follower->offset = output->start;
  for (const struct chunk *chunk = output_find(output, follower->offset); chunk && stream->credit > 0;
       chunk = chunk->next) {
    size_t skipped = follower->offset - chunk->offset;
    uint8_t head[9] = {chunk->source};
    memcpy(head + 1, &follower->offset, 8);
    stream_send(stream, head, sizeof head, chunk->bytes + skipped, chunk->size - skipped);
    follower->offset = chunk->offset + chunk->size;
  }
}

static void send_record(struct stream *stream, enum process_record type, uint64_t offset, uint32_t value,
                        uint8_t flags) {
  uint8_t record[14] = {type};
  memcpy(record + 1, &offset, 8);
  memcpy(record + 9, &value, 4);
  record[13] = flags;
  stream_send(stream, record, sizeof record, NULL, 0);
}

static void advance(struct stream *stream) {
  struct following *following = stream->state;
  const struct process *process = following->process;
  if (stream->credit <= 0 || following->exit_sent) return;
  send_output(stream, &following->follower, &process->output);
  if (process->exited && following->follower.offset == process->output.end && stream->credit > 0) {
    send_record(stream, RECORD_EXITED, process->output.end, process->wait_status, process->exit_flags);
    following->exit_sent = true;
  }
}

// A mark past the end of the output stands for the exit.
static void acknowledge(struct stream *stream, uint64_t mark) {
  struct following *following = stream->state;
  struct process *process = following->process;
  if (mark > process->output.end) {
    process->exit_delivered = following->exit_sent;
    mark = process->output.end;
  }
  if (mark > process->delivered) process->delivered = mark;
}

static void release(struct stream *stream) {
  struct following *following = stream->state;
  process_unfollow(following->process, &following->follower);
  following->process->holders--;
  free(following);
}

void follow_process(struct stream *stream, struct process *process, uint64_t offset) {
  static const struct stream_kind kind = {.advance = advance, .acknowledge = acknowledge, .release = release};
  struct following *following = stream->state = allocate(sizeof *following);
  stream->kind = &kind;
  following->process = process;
  following->follower.offset = offset < process->output.end ? offset : process->output.end;
  process_follow(process, &following->follower);
  process->holders++;
  send_record(stream, RECORD_STARTED, following->follower.offset, process->pid, process->flags);
}

void open_attach(struct stream *stream, struct reader request) {
  struct process *process = process_find(take_u32(&request));
  bool replay = take_u8(&request);
  uint64_t offset = take_u64(&request);
  if (!process) return stream_end(stream, ESRCH);
  follow_process(stream, process, replay ? offset : process->delivered);
}
