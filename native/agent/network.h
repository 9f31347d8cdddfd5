// Carries a sandbox's TCP connections and DNS queries over the channel. The host decides what becomes of them.
#pragma once

#include "channel.h"

// connections.c
// Every connection that leaves the sandbox arrives at `listener`, with its destination as its local address.
void connections_start(int listener);
void connections_advance(void);
void open_accept(struct stream *stream, struct reader request);
void open_dial(struct stream *stream, struct reader request);

// lookups.c
// Every DNS query over UDP arrives at `socket`.
void lookups_start(int socket);
void open_lookups(struct stream *stream, struct reader request);
