// The stream of DNS datagrams. Each DATA frame is an envelope and a message, and an answer repeats the envelope.
#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "loop.h"
#include "network.h"

enum { MAX_QUERY_BYTES = 1232 };

// In network byte order.
struct envelope {
  struct in_addr server, client;
  uint32_t client_port;
};

struct datagram {
  struct sockaddr_in client;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in_pktinfo))];
  struct iovec body;
  struct msghdr message;
};

static int resolver = -1;
static struct stream *current;

static void prepare(struct datagram *datagram, void *bytes, size_t size) {
  *datagram = (struct datagram){.body = {bytes, size}};
  datagram->message = (struct msghdr){.msg_name = &datagram->client,
                                      .msg_namelen = sizeof datagram->client,
                                      .msg_iov = &datagram->body,
                                      .msg_iovlen = 1,
                                      .msg_control = datagram->control,
                                      .msg_controllen = sizeof datagram->control};
}

static void read_query(void *owner, int fd) {
  (void)owner;
  uint8_t query[MAX_QUERY_BYTES];
  struct datagram datagram;
  prepare(&datagram, query, sizeof query);
  ssize_t size = recvmsg(fd, &datagram.message, 0);
  if (size < 0 || !current || !CMSG_FIRSTHDR(&datagram.message)) return;
  struct in_pktinfo arrival;
  memcpy(&arrival, CMSG_DATA(CMSG_FIRSTHDR(&datagram.message)), sizeof arrival);
  struct envelope envelope = {arrival.ipi_addr, datagram.client.sin_addr, datagram.client.sin_port};
  stream_send(current, &envelope, sizeof envelope, query, size);
}

// The answer must come from the address that was asked. One that does not fit the socket is lost, as UDP may be.
static void send_answer(struct stream *stream, enum frame_type type, struct reader payload) {
  struct envelope envelope;
  if (type != FRAME_DATA || payload.left < sizeof envelope) return stream_end(stream, EPROTO);
  memcpy(&envelope, payload.at, sizeof envelope);
  struct datagram datagram;
  prepare(&datagram, (void *)(payload.at + sizeof envelope), payload.left - sizeof envelope);
  datagram.client =
      (struct sockaddr_in){.sin_family = AF_INET, .sin_port = envelope.client_port, .sin_addr = envelope.client};
  struct in_pktinfo source = {.ipi_spec_dst = envelope.server};
  struct cmsghdr *control = CMSG_FIRSTHDR(&datagram.message);
  *control = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof source), .cmsg_level = IPPROTO_IP, .cmsg_type = IP_PKTINFO};
  memcpy(CMSG_DATA(control), &source, sizeof source);
  sendmsg(resolver, &datagram.message, 0);
  stream_grant(stream, payload.left + FRAME_OVERHEAD_BYTES);
}

static void advance(struct stream *stream) {
  if (stream->credit > 0) loop_await(resolver, POLLIN, read_query, NULL);
}

static void release(struct stream *stream) {
  (void)stream;
  current = NULL;
}

void lookups_start(int socket) {
  resolver = socket;
}

void open_lookups(struct stream *stream, struct reader request) {
  static const struct stream_kind kind = {.advance = advance, .receive = send_answer, .release = release};
  (void)request;
  if (current) return stream_end(stream, EBUSY);
  stream->kind = &kind;
  current = stream;
}
