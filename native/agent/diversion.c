#include "diversion.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
// These take the C library's definitions, and so come after it.
#include <linux/netfilter/nf_nat.h>
#include <linux/netfilter_ipv4/ip_tables.h>

#include "bytes.h"

// `native/spawner/network.h` has the same address.
#define RESOLVER "127.0.0.53"

enum { DNS_PORT = 53, BACKLOG = 1024 };

static bool is_installed;

static int bind_resolver(int type, int level, int option) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(DNS_PORT), .sin_addr = {inet_addr(RESOLVER)}};
  int fd = socket(AF_INET, type | SOCK_NONBLOCK, 0);
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  setsockopt(fd, level, option, &(int){1}, sizeof(int));
  return bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : fd;
}

int diversion_listen_tcp(void) {
  int fd = bind_resolver(SOCK_STREAM, IPPROTO_TCP, TCP_NODELAY);
  return listen(fd, BACKLOG) < 0 ? -1 : fd;
}

int diversion_listen_udp(void) {
  return bind_resolver(SOCK_DGRAM, IPPROTO_IP, IP_PKTINFO);
}

// Of UDP, only DNS is taken. Loopback addresses are the sandbox's own.
static void put_diversion(struct buffer *rules, int protocol) {
  struct {
    struct xt_entry_match head;
    _Alignas(8) struct xt_udp ports;
  } match = {{.u.user = {sizeof match, "udp"}}, {.spts = {0, UINT16_MAX}, .dpts = {DNS_PORT, DNS_PORT}}};
  struct {
    struct xt_entry_target head;
    _Alignas(8) struct nf_nat_ipv4_multi_range_compat to;
  } target = {{.u.user = {sizeof target, "DNAT"}}, {.rangesize = 1}};
  target.to.range[0] = (struct nf_nat_ipv4_range){NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PROTO_SPECIFIED,
                                                  inet_addr(RESOLVER), inet_addr(RESOLVER),
                                                  {htons(DNS_PORT)}, {htons(DNS_PORT)}};
  size_t match_size = protocol == IPPROTO_UDP ? sizeof match : 0;
  struct ipt_entry entry = {
      .ip = {.dst = {htonl(INADDR_LOOPBACK & IN_CLASSA_NET)},
             .dmsk = {htonl(IN_CLASSA_NET)},
             .invflags = IPT_INV_DSTIP,
             .proto = protocol},
      .target_offset = sizeof entry + match_size,
      .next_offset = sizeof entry + match_size + sizeof target,
  };
  put_raw(rules, &entry, sizeof entry);
  put_raw(rules, &match, match_size);
  put_raw(rules, &target, sizeof target);
}

static void put_acceptance(struct buffer *rules) {
  struct xt_standard_target target = {.target.u.target_size = sizeof target, .verdict = -NF_ACCEPT - 1};
  struct ipt_entry entry = {.target_offset = sizeof entry, .next_offset = sizeof entry + sizeof target};
  put_raw(rules, &entry, sizeof entry);
  put_raw(rules, &target, sizeof target);
}

bool diversion_install(void) {
  static const int hooks[] = {NF_INET_PRE_ROUTING, NF_INET_LOCAL_IN, NF_INET_LOCAL_OUT, NF_INET_POST_ROUTING};
  struct ipt_replace table = {.name = "nat", .num_entries = 6};
  struct buffer request = {0};
  put_raw(&request, &table, sizeof table);
  for (const int *hook = hooks; hook < hooks + 4; hook++) {
    table.valid_hooks |= 1 << *hook;
    table.hook_entry[*hook] = request.size - sizeof table;
    if (*hook == NF_INET_LOCAL_OUT) {
      put_diversion(&request, IPPROTO_TCP);
      put_diversion(&request, IPPROTO_UDP);
    }
    table.underflow[*hook] = request.size - sizeof table;
    put_acceptance(&request);
  }
  table.size = request.size - sizeof table;
  memcpy(request.bytes, &table, sizeof table);

  int raw = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
  is_installed = setsockopt(raw, IPPROTO_IP, IPT_SO_SET_REPLACE, request.bytes, request.size) == 0;
  close(raw);
  buffer_free(&request);
  return is_installed;
}

// The client answers a stray SYN with what it expects next. With no one there, that earns it a reset which it believes.
static void provoke(struct sockaddr_in client, struct sockaddr_in server) {
  struct tcphdr syn = {.source = server.sin_port, .dest = client.sin_port, .doff = sizeof syn / 4, .syn = 1};
  int raw = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_TCP);
  if (bind(raw, (struct sockaddr *)&server, sizeof server) == 0)
    sendto(raw, &syn, sizeof syn, 0, (struct sockaddr *)&client, sizeof client);
  close(raw);
}

static void reset_clients_in(const char *path, const char *pattern) {
  FILE *table = fopen(path, "re");
  if (!table) return;
  for (char line[256]; fgets(line, sizeof line, table);) {
    struct sockaddr_in client = {.sin_family = AF_INET}, server = client;
    int count = sscanf(line, pattern, &client.sin_addr.s_addr, &client.sin_port, &server.sin_addr.s_addr, &server.sin_port);
    if (count < 4 || server.sin_port == 0 || ntohl(server.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET) continue;
    client.sin_port = htons(client.sin_port);
    server.sin_port = htons(server.sin_port);
    provoke(client, server);
  }
  fclose(table);
}

void diversion_reset_clients(void) {
  reset_clients_in("/proc/net/tcp", "%*d: %x:%hx %x:%hx");
  reset_clients_in("/proc/net/tcp6", "%*d: 0000000000000000FFFF0000%x:%hx 0000000000000000FFFF0000%x:%hx");
}

void diversion_undo(int socket, union address *local) {
  if (is_installed) getsockopt(socket, IPPROTO_IP, SO_ORIGINAL_DST, &local->four, &(socklen_t){sizeof local->four});
}
