// The channel's transport where there are no connections: a VM's serial ports, or pipes into gVisor.
//
// A line outlives the host's restarts and the sandbox's restores, so it may hold half a frame at any time. To connect,
// the host writes a nonce to the bell. We answer with it on the line, and discard what comes until the host repeats it.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

// The line is read from `line_fd`, and written to the descriptor after it.
void line_start(int bell_fd, int line_fd);
// Call when the bell is readable. Returns the descriptor to wait on, or -1 if the bell has rung again.
int line_answer(void);
// Like `read`. Fails with EAGAIN while it discards.
ssize_t line_receive(uint8_t *into, size_t size);
// Blocks until all is out. False if the bell rings first.
bool line_send(const struct iovec *parts, int count);

// Nothing on a line tells that the host has gone, except that it lets this time pass.
void line_give_up_at(int64_t time_ms);
void line_exit_if_abandoned(void);
