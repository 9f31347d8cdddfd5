// What capture.c and routes.c share.
#pragma once

#include <stdbool.h>

// `src/gate/guest-files.ts` writes the same address into resolv.conf.
#define RESOLVER "127.0.0.53"

// Sets up the current network namespace. In one that may get bridges, their routes come first.
void route_to_loopback(bool has_ipv6, bool may_bridge);
