// Carries connections from port 80 of an empty network namespace to one Unix socket.
#pragma once

#include <sys/types.h>

// Brings the current namespace's loopback up.
int listen_for_relay(void);

// Goes on until `daemon`, a child, has ended.
_Noreturn void relay(int listener, const char *socket_path, pid_t daemon);
