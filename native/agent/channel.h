// The connection to the host, and the streams on it. The host opens every stream and the agent ends it.
#pragma once

#include "bytes.h"
#include "protocol.h"

struct stream;

// What an operation does with its stream. Any member may be NULL.
struct stream_kind {
  // Called before each wait: sends what it can, and registers what it waits for.
  void (*advance)(struct stream *stream);
  // A DATA or END frame came from the host.
  void (*receive)(struct stream *stream, enum frame_type type, struct reader payload);
  // The host has passed on everything before `mark`.
  void (*acknowledge)(struct stream *stream, uint64_t mark);
  // Frees `state`. The stream has ended, or the host has gone.
  void (*release)(struct stream *stream);
};

struct stream {
  struct stream *next;
  uint32_t id;
  // DATA may be sent while this is positive.
  int64_t credit;
  const struct stream_kind *kind;
  void *state;
};

// `open` gets each new stream, and either ends it or sets its kind.
// The doorbell is a listening socket if `line_fd` is -1, and otherwise the line's bell.
void channel_start(int doorbell_fd, int line_fd, void (*open)(struct stream *stream, struct reader request));
void channel_advance(void);

// Since when no host has been connected, or -1 if one is.
int64_t channel_lost_at_ms(void);

// Sends one DATA frame, made of two parts so that the caller need not copy.
void stream_send(struct stream *stream, const void *head, size_t head_size, const void *body, size_t body_size);
void stream_grant(struct stream *stream, uint32_t bytes);

// These send END and free the stream.
void stream_end(struct stream *stream, uint32_t status);
void stream_end_with(struct stream *stream, uint32_t status, const void *result, size_t size);
