// The agent's event loop. Each turn, every part says afresh what it waits for.
#pragma once

#include <stdint.h>

typedef void (*ready_handler)(void *owner, int fd);

// Calls `handler` in this turn if `fd` is ready.
void loop_await(int fd, short events, ready_handler handler, void *owner);

// Ends this turn's wait no later than `time_ms`.
void loop_wake_at(int64_t time_ms);

void loop_turn(void);

// Closes `*fd` unless it is -1, sets it to -1, and cancels handlers that were still due for it.
void loop_close(int *fd);

int64_t now_ms(void);
