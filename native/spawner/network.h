// What the steps that set up a network share.
#pragma once

#include <stdbool.h>

// `src/gate/guest-files.ts` writes the same address into resolv.conf.
#define RESOLVER "127.0.0.53"

// Sets up the current network namespace. In one that may get bridges, their routes come first.
void route_to_loopback(bool has_ipv6, bool may_bridge);
// Comes before the others. Brings up `lo`, with the resolver's address. Returns whether it has IPv6.
bool raise_loopback(void);
void add_loopback_address(int family, const char *address, int prefix_bits);
