// The step that gives a sandbox's outbound connections and DNS queries to two sockets, which the agent inherits.
// This only makes the gate reachable. The namespace has no way out, so undoing it would gain a sandbox nothing.
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stddef.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "network.h"
#include "steps.h"

enum { DNS_PORT = 53, BACKLOG = 1024, SCRATCH_FD = 100 };
// Left to grow, each connection's buffers could reach 10 MiB.
enum { SOCKET_BUFFER_BYTES = 512 * 1024 };

#define INSTRUCTION(code, to, from, offset, value) ((struct bpf_insn){code, to, from, offset, value})
#define READ(to, field) INSTRUCTION(BPF_LDX | BPF_MEM | BPF_W, to, CONTEXT, offsetof(struct bpf_sk_lookup, field), 0)
#define COPY(to, from) INSTRUCTION(BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0)
#define COMPUTE(operation, to, value) INSTRUCTION(BPF_ALU64 | operation | BPF_K, to, 0, 0, value)
#define SKIP_IF(test, left, value, count) INSTRUCTION(BPF_JMP | test | BPF_K, left, 0, count, value)
#define CALL(helper) INSTRUCTION(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper)
#define FINISH COMPUTE(BPF_MOV, RESULT, SK_PASS), INSTRUCTION(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)
#define FINISH_IF(opposite_test, left, value) SKIP_IF(opposite_test, left, value, 2), FINISH

enum { RESULT, FIRST, SECOND, THIRD, CONTEXT = 6, SOCKET, STACK = 10 };

static int bpf(enum bpf_cmd command, union bpf_attr *attributes, const char *action) {
  return must(syscall(SYS_bpf, command, attributes, sizeof *attributes), action);
}

// The kernel runs this when it looks for the socket that a new connection or a datagram belongs to.
static int load_program(int sockets_by_protocol, bool may_bridge) {
  struct bpf_insn program[] = {
      COPY(CONTEXT, FIRST),
      // Loopback addresses are the sandbox's own.
      READ(FIRST, family),
      SKIP_IF(BPF_JNE, FIRST, AF_INET6, 5),
      READ(FIRST, local_ip6[0]),
      FINISH_IF(BPF_JNE, FIRST, 0),
      SKIP_IF(BPF_JA, 0, 0, 13),
      READ(FIRST, local_ip4),
      COMPUTE(BPF_AND, FIRST, 0xff),
      FINISH_IF(BPF_JNE, FIRST, IN_LOOPBACKNET),
      // So is a bridge's, which a container on it dials from the same /16.
      READ(FIRST, local_ip4),
      READ(SECOND, remote_ip4),
      INSTRUCTION(BPF_ALU64 | BPF_XOR | BPF_X, FIRST, SECOND, 0, 0),
      COMPUTE(BPF_AND, FIRST, 0xffff),
      COMPUTE(BPF_OR, FIRST, !may_bridge),
      FINISH_IF(BPF_JNE, FIRST, 0),
      // Of UDP, only DNS is taken.
      READ(SECOND, protocol),
      SKIP_IF(BPF_JEQ, SECOND, IPPROTO_TCP, 4),
      READ(FIRST, local_port),
      FINISH_IF(BPF_JEQ, FIRST, DNS_PORT),
      // The rest goes to the socket for its protocol.
      INSTRUCTION(BPF_STX | BPF_MEM | BPF_W, STACK, SECOND, -4, 0),
      INSTRUCTION(BPF_LD | BPF_IMM | BPF_DW, FIRST, BPF_PSEUDO_MAP_FD, 0, sockets_by_protocol),
      INSTRUCTION(0, 0, 0, 0, 0),
      COPY(SECOND, STACK),
      COMPUTE(BPF_ADD, SECOND, -4),
      CALL(map_lookup_elem),
      FINISH_IF(BPF_JNE, RESULT, 0),
      COPY(SOCKET, RESULT),
      COPY(FIRST, CONTEXT),
      COPY(SECOND, SOCKET),
      COMPUTE(BPF_MOV, THIRD, 0),
      CALL(sk_assign),
      COPY(FIRST, SOCKET),
      CALL(sk_release),
      FINISH,
  };
  union bpf_attr load;
  memset(&load, 0, sizeof load);
  load.prog_type = BPF_PROG_TYPE_SK_LOOKUP;
  load.expected_attach_type = BPF_SK_LOOKUP;
  load.insns = (uintptr_t)program;
  load.insn_cnt = sizeof program / sizeof *program;
  load.license = (uintptr_t) "Apache-2.0";
  return bpf(BPF_PROG_LOAD, &load, "load the socket lookup program");
}

static void put_socket(int map, uint32_t protocol, uint64_t fd) {
  union bpf_attr entry;
  memset(&entry, 0, sizeof entry);
  entry.map_fd = map;
  entry.key = (uintptr_t)&protocol;
  entry.value = (uintptr_t)&fd;
  bpf(BPF_MAP_UPDATE_ELEM, &entry, "register a socket");
}

// Steers for as long as the descriptor that it returns stays open.
static int steer(int namespace, int tcp, int udp, bool may_bridge) {
  union bpf_attr attributes;
  memset(&attributes, 0, sizeof attributes);
  attributes.map_type = BPF_MAP_TYPE_SOCKMAP;
  attributes.key_size = sizeof(uint32_t);
  attributes.value_size = sizeof(uint64_t);
  attributes.max_entries = IPPROTO_UDP + 1;
  int map = bpf(BPF_MAP_CREATE, &attributes, "make a socket map");
  put_socket(map, IPPROTO_TCP, tcp);
  put_socket(map, IPPROTO_UDP, udp);

  memset(&attributes, 0, sizeof attributes);
  attributes.link_create.prog_fd = load_program(map, may_bridge);
  attributes.link_create.target_fd = namespace;
  attributes.link_create.attach_type = BPF_SK_LOOKUP;
  return bpf(BPF_LINK_CREATE, &attributes, "attach the socket lookup program");
}

static void set_option(int fd, int level, int option, int value) {
  must(setsockopt(fd, level, option, &value, sizeof value), "set a socket option");
}

// An IPv6 socket that is bound to a mapped address takes both families.
static int bind_resolver(int family, int type) {
  int fd = must(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "make a socket");
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons(DNS_PORT), .sin_addr = {inet_addr(RESOLVER)}};
  struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(DNS_PORT)};
  inet_pton(AF_INET6, "::ffff:" RESOLVER, &six.sin6_addr);
  must(family == AF_INET ? bind(fd, (struct sockaddr *)&four, sizeof four)
                         : bind(fd, (struct sockaddr *)&six, sizeof six),
       "bind");
  return fd;
}

void step_capture(char **args) {
  int namespace = must(open(args[0], O_RDONLY | O_CLOEXEC), "open");
  must(setns(namespace, CLONE_NEWNET), "enter");
  bool has_ipv6 = raise_loopback(), may_bridge = args[2];
  route_to_loopback(has_ipv6, may_bridge);

  int tcp = bind_resolver(has_ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM), udp = bind_resolver(AF_INET, SOCK_DGRAM);
  set_option(tcp, IPPROTO_TCP, TCP_NODELAY, 1);
  must(setsockopt(tcp, IPPROTO_TCP, TCP_CONGESTION, "reno", 4), "choose the congestion control");
  set_option(tcp, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER_BYTES / 2);
  set_option(tcp, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER_BYTES / 2);
  set_option(udp, IPPROTO_IP, IP_PKTINFO, 1);
  // They answer from addresses that the local table then lacks.
  set_option(tcp, IPPROTO_IP, IP_TRANSPARENT, may_bridge);
  set_option(udp, IPPROTO_IP, IP_TRANSPARENT, may_bridge);
  must(listen(tcp, BACKLOG), "listen");

  int kept[] = {tcp, udp, steer(namespace, tcp, udp, may_bridge)};
  // They may hold one another's final numbers.
  for (int i = 0; i < 3; i++) kept[i] = must(fcntl(kept[i], F_DUPFD_CLOEXEC, SCRATCH_FD), "set aside");
  for (int i = 0; i < 3; i++) must(dup2(kept[i], number(args[1]) + i), "renumber");
}
