// One stream for each TCP connection. The first DATA frame says that it is open, and an empty one ends its input.
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "diversion.h"
#include "loop.h"
#include "network.h"

enum { GRANT_DELAY_MS = 20 };

enum phase { AWAITING_CLIENT, DIALLING_IPV4, DIALLING_IPV6, CARRYING };

struct connection {
  struct connection *next;
  struct stream *stream;
  enum phase phase;
  int socket;
  uint16_t port;
  // What the host has sent and the socket has not taken, from `sent` on.
  struct buffer unsent;
  size_t sent;
  // The cost of what the host has sent and we have not credited yet.
  size_t owed;
  int64_t grant_at_ms;
  // A write has met a reset, which the kernel reports only once.
  bool was_reset;
  bool host_ended, wrote_end, read_end;
};

static int listener = -1;
static struct connection *connections;
static size_t connection_count;

// It narrows as connections multiply, which bounds what each side holds for them all.
static size_t window(void) {
  size_t share = SHARED_WINDOW_BYTES / connection_count;
  return share < CHUNK_BYTES ? CHUNK_BYTES : share < WINDOW_BYTES ? share : WINDOW_BYTES;
}

static void finish_if_done(struct connection *connection) {
  if (connection->wrote_end && connection->read_end) stream_end(connection->stream, 0);
}

// Returns how much the socket took. What a peer that has gone would have got is dropped: reading tells the host.
static size_t write_some(struct connection *connection, const uint8_t *bytes, size_t size) {
  ssize_t count = send(connection->socket, bytes, size, MSG_NOSIGNAL);
  if (count >= 0 || errno == EAGAIN) return count < 0 ? 0 : count;
  connection->was_reset |= errno == ECONNRESET;
  connection->wrote_end = true;
  return size;
}

static void settle_writes(struct connection *connection) {
  if (connection->sent < connection->unsent.size) return;
  buffer_free(&connection->unsent);
  connection->sent = 0;
  if (connection->host_ended && !connection->wrote_end) {
    shutdown(connection->socket, SHUT_WR);
    connection->wrote_end = true;
  }
  finish_if_done(connection);
}

static void write_unsent(void *owner, int fd) {
  (void)fd;
  struct connection *connection = owner;
  struct buffer *unsent = &connection->unsent;
  connection->sent += write_some(connection, unsent->bytes + connection->sent, unsent->size - connection->sent);
  settle_writes(connection);
}

static void receive(struct stream *stream, enum frame_type type, struct reader payload) {
  struct connection *connection = stream->state;
  if (connection->phase != CARRYING || connection->host_ended || (type == FRAME_DATA && connection->owed >= WINDOW_BYTES)) {
    return stream_end(stream, EPROTO);
  }
  if (type == FRAME_END) {
    connection->host_ended = true;
  } else {
    connection->owed += payload.left + FRAME_OVERHEAD_BYTES;
    size_t taken = connection->unsent.size ? 0 : write_some(connection, payload.at, payload.left);
    put_raw(&connection->unsent, payload.at + taken, payload.left - taken);
  }
  settle_writes(connection);
}

static void read_socket(void *owner, int fd) {
  static uint8_t bytes[TCP_FRAME_BYTES];
  struct connection *connection = owner;
  ssize_t size = recv(fd, bytes, window() < TCP_FRAME_BYTES ? window() : TCP_FRAME_BYTES, 0);
  if (size < 0) return errno == EAGAIN ? (void)0 : stream_end(connection->stream, errno);
  if (size == 0 && connection->was_reset) return stream_end(connection->stream, ECONNRESET);
  stream_send(connection->stream, NULL, 0, bytes, size);
  connection->read_end = size == 0;
  finish_if_done(connection);
}

static void dial(struct connection *connection);

static void finish_dial(struct connection *connection, int failure) {
  if (failure == 0) {
    connection->phase = CARRYING;
    return stream_send(connection->stream, NULL, 0, NULL, 0);
  }
  if (connection->phase == DIALLING_IPV6) return stream_end(connection->stream, ECONNREFUSED);
  loop_close(&connection->socket);
  connection->phase = DIALLING_IPV6;
  dial(connection);
}

static void check_dial(void *owner, int fd) {
  int failure = 0;
  getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
  finish_dial(owner, failure);
}

static void dial(struct connection *connection) {
  uint16_t port = htons(connection->port);
  struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = port, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = port, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
  bool is_four = connection->phase == DIALLING_IPV4;
  int fd = connection->socket = socket(is_four ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return finish_dial(connection, errno);
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  int result = is_four ? connect(fd, (struct sockaddr *)&four, sizeof four) : connect(fd, (struct sockaddr *)&six, sizeof six);
  if (result < 0 && errno != EINPROGRESS) finish_dial(connection, errno);
}

// The host's idea of the window can be narrower than ours, so no sizeable debt may stand for long.
static void grant_when_due(struct connection *connection) {
  if (connection->owed < CHUNK_BYTES / 2) return;
  if (!connection->grant_at_ms) connection->grant_at_ms = now_ms() + GRANT_DELAY_MS;
  if (connection->owed < window() / 2 && now_ms() < connection->grant_at_ms) return loop_wake_at(connection->grant_at_ms);
  stream_grant(connection->stream, connection->owed);
  connection->owed = connection->grant_at_ms = 0;
}

static void advance(struct stream *stream) {
  struct connection *connection = stream->state;
  if (connection->phase == AWAITING_CLIENT) return;
  if (connection->phase != CARRYING) return loop_await(connection->socket, POLLOUT, check_dial, connection);
  if (connection->unsent.size) loop_await(connection->socket, POLLOUT, write_unsent, connection);
  else grant_when_due(connection);
  bool has_room = WINDOW_BYTES - stream->credit < (int64_t)window();
  if (!connection->read_end && has_room) loop_await(connection->socket, POLLIN, read_socket, connection);
}

static void release(struct stream *stream) {
  struct connection *connection = stream->state, **link = &connections;
  while (*link != connection) link = &(*link)->next;
  *link = connection->next;
  connection_count--;
  // A connection that is cut short is reset, so that its peer cannot take a part for the whole.
  struct linger reset = {.l_onoff = !connection->wrote_end};
  if (connection->socket >= 0) setsockopt(connection->socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  loop_close(&connection->socket);
  buffer_free(&connection->unsent);
  free(connection);
}

static struct connection *add_connection(struct stream *stream, enum phase phase) {
  static const struct stream_kind kind = {.advance = advance, .receive = receive, .release = release};
  struct connection *connection = stream->state = allocate(sizeof *connection);
  *connection = (struct connection){.next = connections, .stream = stream, .phase = phase, .socket = -1};
  stream->kind = &kind;
  connection_count++;
  return connections = connection;
}

void open_accept(struct stream *stream, struct reader request) {
  (void)request;
  add_connection(stream, AWAITING_CLIENT);
}

void open_dial(struct stream *stream, struct reader request) {
  uint32_t port = take_u32(&request);
  if (port == 0 || port > UINT16_MAX) return stream_end(stream, EINVAL);
  struct connection *connection = add_connection(stream, DIALLING_IPV4);
  connection->port = port;
  dial(connection);
}

static struct connection *find_awaiting(void) {
  struct connection *connection = connections;
  while (connection && connection->phase != AWAITING_CLIENT) connection = connection->next;
  return connection;
}

static void report_destination(struct connection *connection) {
  union address local = {0};
  getsockname(connection->socket, &local.any, &(socklen_t){sizeof local});
  diversion_undo(connection->socket, &local);
  bool is_four = local.any.sa_family == AF_INET;
  uint32_t port = ntohs(is_four ? local.four.sin_port : local.six.sin6_port);
  if (is_four) stream_send(connection->stream, &port, sizeof port, &local.four.sin_addr, sizeof local.four.sin_addr);
  else stream_send(connection->stream, &port, sizeof port, &local.six.sin6_addr, sizeof local.six.sin6_addr);
}

static void accept_clients(void *owner, int fd) {
  (void)owner;
  for (struct connection *connection; (connection = find_awaiting());) {
    connection->socket = accept4(fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    // Ending the stream keeps a lasting failure from spinning the loop.
    if (connection->socket < 0) return errno == EAGAIN ? (void)0 : stream_end(connection->stream, errno);
    connection->phase = CARRYING;
    report_destination(connection);
    read_socket(connection, connection->socket);
  }
}

void connections_start(int listening_socket) {
  listener = listening_socket;
}

// While the host asks for none, clients wait in the listener's queue.
void connections_advance(void) {
  if (!find_awaiting()) return;
  loop_await(listener, POLLIN, accept_clients, NULL);
  loop_await(diversion_listener_six, POLLIN, accept_clients, NULL);
}
