// Routes for a network namespace that has only `lo`. Every address is local, so a connection to any of them ends
// here, where capture.c picks it up. What the gate does not carry has no route, and so fails at once.
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <string.h>
#include <unistd.h>

#include "network.h"
#include "steps.h"

enum { LOOPBACK_INDEX = 1, CREATE = NLM_F_CREATE | NLM_F_EXCL };

// Programs learn their own address by connecting a UDP socket to one of these ports. Nothing listens there.
enum { LAST_ROUTED_UDP_PORT = 80 };

struct request {
  struct nlmsghdr header;
  char body[128];
};

// Beside bridges, ours is a table of last resort. The local table must then hold only what is really local.
enum { LAST_RESORT_TABLE = 100, AFTER_MAIN_TABLE = 40000 };

static int netlink;
static uint8_t table;

static void *extend(struct request *request, size_t size) {
  void *end = (char *)request + request->header.nlmsg_len;
  request->header.nlmsg_len += NLMSG_ALIGN(size);
  return end;
}

static struct request begin(int type, int flags, const void *head, size_t size) {
  struct request request = {
      .header = {.nlmsg_len = NLMSG_HDRLEN, .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags}};
  memcpy(extend(&request, size), head, size);
  return request;
}

static void add(struct request *request, int type, const void *value, size_t size) {
  struct rtattr attribute = {.rta_len = RTA_LENGTH(size), .rta_type = type};
  memcpy(extend(request, sizeof attribute), &attribute, sizeof attribute);
  memcpy(extend(request, size), value, size);
}

static void submit(const struct request *request, const char *action) {
  struct {
    struct nlmsghdr header;
    struct nlmsgerr outcome;
  } reply;
  must(send(netlink, request, request->header.nlmsg_len, 0), action);
  must(recv(netlink, &reply, sizeof reply, 0), action);
  errno = -reply.outcome.error;
  if (errno) fail(action);
}

static struct request begin_rule(int type, int flags, int family, int prefix_bits, uint32_t priority) {
  struct fib_rule_hdr head = {.family = family, .dst_len = prefix_bits, .table = table, .action = FR_ACT_TO_TBL};
  if (table == LAST_RESORT_TABLE) priority += AFTER_MAIN_TABLE;
  struct request request = begin(type, flags, &head, sizeof head);
  add(&request, FRA_PRIORITY, &priority, sizeof priority);
  return request;
}

static void route_family(int family, const void *loopback, size_t size, int loopback_bits) {
  struct rtmsg everything = {.rtm_family = family,
                             .rtm_table = table,
                             .rtm_protocol = RTPROT_BOOT,
                             .rtm_scope = RT_SCOPE_HOST,
                             .rtm_type = RTN_LOCAL};
  struct request request = begin(RTM_NEWROUTE, CREATE, &everything, sizeof everything);
  add(&request, RTA_OIF, &(int){LOOPBACK_INDEX}, sizeof(int));
  // IPv6 has no other source to pick.
  if (family == AF_INET) add(&request, RTA_PREFSRC, loopback, size);
  submit(&request, "make every address local");

  request = begin_rule(RTM_NEWRULE, CREATE, family, loopback_bits, 1);
  add(&request, FRA_DST, loopback, size);
  submit(&request, "route loopback");

  request = begin_rule(RTM_NEWRULE, CREATE, family, 0, 2);
  add(&request, FRA_IP_PROTO, &(uint8_t){IPPROTO_TCP}, 1);
  submit(&request, "route TCP");

  if (family == AF_INET) {
    struct fib_rule_port_range ports = {1, LAST_ROUTED_UDP_PORT};
    request = begin_rule(RTM_NEWRULE, CREATE, family, 0, 3);
    add(&request, FRA_IP_PROTO, &(uint8_t){IPPROTO_UDP}, 1);
    add(&request, FRA_DPORT_RANGE, &ports, sizeof ports);
    submit(&request, "route DNS");
  }

  if (table == LAST_RESORT_TABLE) return;
  request = begin_rule(RTM_DELRULE, 0, family, 0, 0);
  submit(&request, "remove the rule that routes everything");
}

void add_loopback_address(int family, const char *address, int prefix_bits) {
  struct ifaddrmsg head = {.ifa_family = family,
                           .ifa_prefixlen = prefix_bits,
                           .ifa_flags = family == AF_INET6 ? IFA_F_NODAD : 0,
                           .ifa_scope = RT_SCOPE_HOST,
                           .ifa_index = LOOPBACK_INDEX};
  struct request request = begin(RTM_NEWADDR, CREATE, &head, sizeof head);
  struct in6_addr bytes;
  inet_pton(family, address, &bytes);
  add(&request, IFA_LOCAL, &bytes, family == AF_INET ? sizeof(in_addr_t) : sizeof bytes);
  submit(&request, "add an address");
}

bool raise_loopback(void) {
  netlink = must(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), "open netlink");
  struct ifinfomsg up = {.ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
  struct request request = begin(RTM_SETLINK, 0, &up, sizeof up);
  submit(&request, "bring lo up");
  // With no address but 127.0.0.1, glibc finds no IPv4 address for any name when asked with AI_ADDRCONFIG.
  add_loopback_address(AF_INET, RESOLVER, 8);

  struct sockaddr_in6 loopback = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  int probe = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  bool has_ipv6 = bind(probe, (struct sockaddr *)&loopback, sizeof loopback) == 0;
  close(probe);
  return has_ipv6;
}

void route_to_loopback(bool has_ipv6, bool may_bridge) {
  table = may_bridge ? LAST_RESORT_TABLE : RT_TABLE_LOCAL;
  route_family(AF_INET, &(in_addr_t){htonl(INADDR_LOOPBACK)}, sizeof(in_addr_t), 8);
  if (has_ipv6) route_family(AF_INET6, &in6addr_loopback, sizeof in6addr_loopback, 128);
  close(netlink);
}
