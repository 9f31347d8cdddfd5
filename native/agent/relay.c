#include "relay.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "loop.h"
#include "workers.h"

struct relay {
  struct worker *worker;
  // The cost of what the host has sent and we have not credited yet, and the part that the worker has taken.
  size_t received, taken;
};

static void count_taken(struct stream *stream, size_t cost) {
  struct relay *relay = stream->state;
  relay->taken += cost;
  if (relay->taken < WINDOW_BYTES / 4) return;
  stream_grant(stream, relay->taken);
  relay->received -= relay->taken;
  relay->taken = 0;
}

static void receive(struct stream *stream, enum frame_type type, struct reader payload) {
  struct relay *relay = stream->state;
  if (payload.left > CHUNK_BYTES || (type == FRAME_DATA && relay->received >= WINDOW_BYTES)) {
    return stream_end(stream, EPROTO);
  }
  if (type == FRAME_DATA) relay->received += payload.left + FRAME_OVERHEAD_BYTES;
  count_taken(stream, worker_send(relay->worker, type, payload.at, payload.left));
}

static void write_to_worker(void *owner, int fd) {
  (void)fd;
  struct stream *stream = owner;
  count_taken(stream, worker_flush(((struct relay *)stream->state)->worker));
}

static void read_from_worker(void *owner, int fd) {
  static uint8_t message[1 + CHUNK_BYTES];
  struct stream *stream = owner;
  ssize_t size = recv(fd, message, sizeof message, MSG_DONTWAIT);
  // A worker that exits with input unread resets the socket, but its last words are still there to read.
  if (size < 0 && (errno == EAGAIN || errno == ECONNRESET)) return;
  if (size <= 0) return stream_end(stream, FAILED_WORKER_DIED);
  struct reader payload = {.at = message + 1, .left = size - 1};
  if (message[0] == FRAME_DATA) return stream_send(stream, NULL, 0, payload.at, payload.left);
  uint32_t status = take_u32(&payload);
  stream_end_with(stream, status, payload.at, payload.left);
}

static void advance(struct stream *stream) {
  struct worker *worker = ((struct relay *)stream->state)->worker;
  if (worker->first) loop_await(worker->socket, POLLOUT, write_to_worker, stream);
  if (stream->credit > 0) loop_await(worker->socket, POLLIN, read_from_worker, stream);
}

static void release(struct stream *stream) {
  worker_stop(((struct relay *)stream->state)->worker);
  free(stream->state);
}

void relay_open(struct stream *stream, struct reader request) {
  static const struct stream_kind kind = {.advance = advance, .receive = receive, .release = release};
  struct worker *worker = worker_start(request);
  if (!worker) return stream_end(stream, errno);
  struct relay *relay = stream->state = allocate(sizeof *relay);
  relay->worker = worker;
  stream->kind = &kind;
}
