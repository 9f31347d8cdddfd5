// Captures a sandbox's TCP and DNS in gVisor, whose network stack has iptables and no BPF. See network.h.
// This only makes the gate reachable. The stack has no way out, so undoing it would gain a sandbox nothing.
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

union address {
  struct sockaddr any;
  struct sockaddr_in four;
  struct sockaddr_in6 six;
};

// These return -1 if they fail.
int diversion_listen_tcp(void);
int diversion_listen_udp(void);

// IPv6 has a listener of its own, which stays -1 outside gVisor and on a host without IPv6.
extern int diversion_listener_six;
void diversion_listen_six(void);

// A checkpoint does not keep the rules, so a restore needs this again.
bool diversion_install(void);

// Nor does it keep what joins a diverted connection's two ends. Call first, so that no client waits for ever.
void diversion_reset_clients(void);

// If `socket` was diverted to us, sets `local` to where it was bound for.
void diversion_undo(int socket, union address *local);
