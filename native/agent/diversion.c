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
#include <linux/netfilter_ipv6/ip6_tables.h>

#include "bytes.h"

// `native/spawner/network.h` has the same address.
#define RESOLVER "127.0.0.53"
// `native/spawner/gvisor.c` gives it to `lo`, if the host has IPv6. It is from the range for discarding.
#define CATCHER_SIX ((struct in6_addr){.s6_addr = {[0] = 0x01, [15] = 0x53}})

enum { DNS_PORT = 53, BACKLOG = 1024 };

static bool is_installed;
int diversion_listener_six = -1;

static int bind_resolver(in_addr_t at, int type, int level, int option) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(DNS_PORT), .sin_addr = {at}};
  int fd = socket(AF_INET, type | SOCK_NONBLOCK, 0);
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  setsockopt(fd, level, option, &(int){1}, sizeof(int));
  return bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : fd;
}

int diversion_listen_tcp(void) {
  int fd = bind_resolver(inet_addr(RESOLVER), SOCK_STREAM, IPPROTO_TCP, TCP_NODELAY);
  return listen(fd, BACKLOG) < 0 ? -1 : fd;
}

void diversion_listen_six(void) {
  struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_port = htons(DNS_PORT), .sin6_addr = CATCHER_SIX};
  int fd = socket(AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  if (bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, BACKLOG) == 0) diversion_listener_six = fd;
  else close(fd);
}

// Every IPv4 address is local, so this needs no rule. One would hide which server was asked.
int diversion_listen_udp(void) {
  return bind_resolver(INADDR_ANY, SOCK_DGRAM, IPPROTO_IP, IP_PKTINFO);
}

// Loopback addresses are the sandbox's own.
static void put_diversion(struct buffer *rules) {
  struct {
    struct xt_entry_target head;
    _Alignas(8) struct nf_nat_ipv4_multi_range_compat to;
  } target = {{.u.user = {sizeof target, "DNAT"}}, {.rangesize = 1}};
  target.to.range[0] = (struct nf_nat_ipv4_range){NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PROTO_SPECIFIED,
                                                  inet_addr(RESOLVER), inet_addr(RESOLVER),
                                                  {htons(DNS_PORT)}, {htons(DNS_PORT)}};
  struct ipt_entry entry = {
      .ip = {.dst = {htonl(INADDR_LOOPBACK & IN_CLASSA_NET)},
             .dmsk = {htonl(IN_CLASSA_NET)},
             .invflags = IPT_INV_DSTIP,
             .proto = IPPROTO_TCP},
      .target_offset = sizeof entry,
      .next_offset = sizeof entry + sizeof target,
  };
  put_raw(rules, &entry, sizeof entry);
  put_raw(rules, &target, sizeof target);
}

// Nothing there takes UDP, so its sender gets an error in place of silence.
static void put_diversion_six(struct buffer *rules, int protocol) {
  struct {
    struct xt_entry_target head;
    _Alignas(8) struct nf_nat_range to;
  } target = {{.u.user = {sizeof target, "DNAT", 1}},
              {NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PROTO_SPECIFIED, {.in6 = CATCHER_SIX}, {.in6 = CATCHER_SIX},
               {htons(DNS_PORT)}, {htons(DNS_PORT)}}};
  struct ip6t_entry entry = {
      .ipv6 = {.dst = in6addr_loopback, .invflags = IP6T_INV_DSTIP, .proto = protocol, .flags = IP6T_F_PROTO},
      .target_offset = sizeof entry,
      .next_offset = sizeof entry + sizeof target,
  };
  memset(&entry.ipv6.dmsk, 0xff, sizeof entry.ipv6.dmsk);
  put_raw(rules, &entry, sizeof entry);
  put_raw(rules, &target, sizeof target);
}

static void put_acceptance(struct buffer *rules, int family) {
  struct xt_standard_target target = {.target.u.target_size = sizeof target, .verdict = -NF_ACCEPT - 1};
  struct ipt_entry four = {.target_offset = sizeof four, .next_offset = sizeof four + sizeof target};
  struct ip6t_entry six = {.target_offset = sizeof six, .next_offset = sizeof six + sizeof target};
  if (family == AF_INET) put_raw(rules, &four, sizeof four);
  else put_raw(rules, &six, sizeof six);
  put_raw(rules, &target, sizeof target);
}

// Both families' tables have the same head, and the same number for replacing one.
static bool install(int family) {
  static const int hooks[] = {NF_INET_PRE_ROUTING, NF_INET_LOCAL_IN, NF_INET_LOCAL_OUT, NF_INET_POST_ROUTING};
  struct ipt_replace table = {.name = "nat", .num_entries = family == AF_INET ? 5 : 6};
  struct buffer request = {0};
  put_raw(&request, &table, sizeof table);
  for (const int *hook = hooks; hook < hooks + 4; hook++) {
    table.valid_hooks |= 1 << *hook;
    table.hook_entry[*hook] = request.size - sizeof table;
    if (*hook == NF_INET_LOCAL_OUT && family == AF_INET) put_diversion(&request);
    if (*hook == NF_INET_LOCAL_OUT && family == AF_INET6) {
      put_diversion_six(&request, IPPROTO_TCP);
      put_diversion_six(&request, IPPROTO_UDP);
    }
    table.underflow[*hook] = request.size - sizeof table;
    put_acceptance(&request, family);
  }
  table.size = request.size - sizeof table;
  memcpy(request.bytes, &table, sizeof table);

  int raw = socket(family, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW), level = family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
  bool is_done = setsockopt(raw, level, IPT_SO_SET_REPLACE, request.bytes, request.size) == 0;
  close(raw);
  buffer_free(&request);
  return is_done;
}

bool diversion_install(void) {
  return is_installed = install(AF_INET) && (diversion_listener_six < 0 || install(AF_INET6));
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
  bool is_four = local->any.sa_family == AF_INET;
  socklen_t size = is_four ? sizeof local->four : sizeof local->six;
  if (is_installed) getsockopt(socket, is_four ? IPPROTO_IP : IPPROTO_IPV6, SO_ORIGINAL_DST, local, &size);
}
