#include "channel.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "gvisor.h"
#include "line.h"
#include "loop.h"

enum { INBOX_BYTES = FRAME_HEADER_BYTES + MAX_PAYLOAD_BYTES };

// On a line, `doorbell` is its bell. Otherwise it is a listening socket.
static int doorbell, connection = -1;
static bool is_line;
// A failed write only sets this, since its caller may be in the middle of using a stream.
static bool broken;
static int64_t lost_at_ms;
static void (*open_stream)(struct stream *, struct reader);
static struct stream *streams;
static size_t stream_count;
static uint8_t inbox[INBOX_BYTES];
static size_t inbox_size;

// Blocks until the frame is out: the host always reads, and credit bounds what we can owe it.
static void send_frame(uint32_t id, enum frame_type type, const void *head, size_t head_size, const void *body,
                       size_t body_size) {
  uint8_t header[FRAME_HEADER_BYTES];
  uint32_t size = head_size + body_size;
  memcpy(header, &size, 4);
  memcpy(header + 4, &id, 4);
  header[8] = type;
  struct iovec parts[] = {{header, sizeof header}, {(void *)head, head_size}, {(void *)body, body_size}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
  if (is_line) {
    broken = broken || !line_send(parts, 3);
    return;
  }

  for (size_t left = sizeof header + size; left > 0 && !broken;) {
    ssize_t sent = sendmsg(connection, &message, MSG_NOSIGNAL);
    if (sent < 0) {
      struct pollfd waits[] = {{.fd = connection, .events = POLLOUT}, {.fd = doorbell, .events = POLLIN}};
      // A host that dials again has given up on this connection.
      broken = errno != EAGAIN || (poll(waits, 2, -1) > 0 && waits[1].revents);
      continue;
    }
    left -= sent;
    for (struct iovec *part = parts; sent > 0; part++) {
      size_t used = (size_t)sent < part->iov_len ? (size_t)sent : part->iov_len;
      if (used) *part = (struct iovec){(char *)part->iov_base + used, part->iov_len - used};
      sent -= used;
    }
  }
}

void stream_send(struct stream *stream, const void *head, size_t head_size, const void *body, size_t body_size) {
  stream->credit -= head_size + body_size + FRAME_OVERHEAD_BYTES;
  send_frame(stream->id, FRAME_DATA, head, head_size, body, body_size);
}

void stream_grant(struct stream *stream, uint32_t bytes) {
  send_frame(stream->id, FRAME_CREDIT, &bytes, sizeof bytes, NULL, 0);
}

static void free_stream(struct stream *stream) {
  struct stream **link = &streams;
  while (*link != stream) link = &(*link)->next;
  *link = stream->next;
  stream_count--;
  if (stream->kind && stream->kind->release) stream->kind->release(stream);
  free(stream);
}

void stream_end_with(struct stream *stream, uint32_t status, const void *result, size_t size) {
  send_frame(stream->id, FRAME_END, &status, sizeof status, result, size);
  free_stream(stream);
}

void stream_end(struct stream *stream, uint32_t status) {
  stream_end_with(stream, status, NULL, 0);
}

static void drop_connection(void) {
  while (streams) free_stream(streams);
  if (is_line) connection = -1;
  else loop_close(&connection);
  inbox_size = 0;
  broken = false;
  lost_at_ms = now_ms();
}

static void accept_stream(uint32_t id, struct reader request) {
  // Streams advance oldest first, which keeps a process's input in order.
  struct stream **last = &streams;
  while (*last) last = &(*last)->next;
  struct stream *stream = *last = allocate(sizeof *stream);
  *stream = (struct stream){.id = id, .credit = WINDOW_BYTES};
  if (++stream_count > MAX_STREAMS) stream_end(stream, EMFILE);
  else open_stream(stream, request);
}

static void handle_frame(uint32_t id, enum frame_type type, struct reader payload) {
  struct stream *stream = streams;
  while (stream && stream->id != id) stream = stream->next;

  if (type == FRAME_HELLO) {
    uint32_t version = PROTOCOL_VERSION;
    take_u32(&payload);
    send_frame(0, FRAME_HELLO, &version, sizeof version, payload.at, payload.left > 64 ? 64 : payload.left);
  } else if (type == FRAME_OPEN && !stream) {
    accept_stream(id, payload);
  } else if (type == FRAME_OPEN || type < FRAME_HELLO || type > FRAME_CLOSE) {
    broken = true;
  } else if (!stream) {
    // Our END and this frame crossed.
  } else if (type == FRAME_CLOSE) {
    stream_end(stream, ECANCELED);
  } else if (type == FRAME_CREDIT) {
    stream->credit += take_u32(&payload);
    if (stream->kind->acknowledge) stream->kind->acknowledge(stream, take_u64(&payload));
  } else if (stream->kind->receive) {
    stream->kind->receive(stream, type, payload);
  }
}

static void read_frames(void *owner, int fd) {
  (void)owner;
  // Short reads keep the inbox in the processor's cache, and most of its pages untouched.
  size_t room = INBOX_BYTES - inbox_size, wanted = TCP_FRAME_BYTES + FRAME_HEADER_BYTES;
  if (room < wanted) wanted = room;
  ssize_t count = is_line ? line_receive(inbox + inbox_size, wanted) : recv(fd, inbox + inbox_size, wanted, 0);
  if (count <= 0) {
    broken |= count == 0 || errno != EAGAIN;
    return;
  }
  struct reader unread = {.at = inbox, .left = inbox_size + count};
  while (unread.left >= FRAME_HEADER_BYTES && !broken) {
    struct reader frame = unread;
    uint32_t size = take_u32(&frame), id = take_u32(&frame);
    enum frame_type type = take_u8(&frame);
    broken = size > MAX_PAYLOAD_BYTES;
    if (size > frame.left) break;
    unread = (struct reader){.at = frame.at + size, .left = frame.left - size};
    handle_frame(id, type, (struct reader){.at = frame.at, .left = size});
  }
  inbox_size = unread.left;
  memmove(inbox, unread.at, unread.left);
}

static void accept_connection(void *owner, int fd) {
  (void)owner;
  int accepted = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (accepted < 0) return;
  drop_connection();
  connection = accepted;
}

static void answer_bell(void *owner, int fd) {
  (void)owner;
  (void)fd;
  drop_connection();
  gvisor_renew_if_restored();
  connection = line_answer();
}

void channel_start(int doorbell_fd, int line_fd, void (*open)(struct stream *, struct reader)) {
  doorbell = doorbell_fd;
  is_line = line_fd >= 0;
  if (is_line) line_start(doorbell, line_fd);
  open_stream = open;
  lost_at_ms = now_ms();
}

void channel_advance(void) {
  for (struct stream *stream = streams, *next; stream; stream = next) {
    next = stream->next;
    if (stream->kind->advance) stream->kind->advance(stream);
  }
  if (broken) drop_connection();
  loop_await(connection, POLLIN, read_frames, NULL);
  loop_await(doorbell, POLLIN, is_line ? answer_bell : accept_connection, NULL);
}

int64_t channel_lost_at_ms(void) {
  return connection >= 0 ? -1 : lost_at_ms;
}
