// A process's recent output. Stdout and stderr share one run of offsets, which keeps their order.
#pragma once

#include "bytes.h"

struct chunk {
  struct chunk *previous, *next;
  uint64_t offset;
  uint8_t source;
  size_t size;
  uint8_t *bytes;
};

struct output {
  struct chunk *first, *last;
  // The offsets of the oldest byte that is kept, and of the next to come.
  uint64_t start, end;
  size_t memory_bytes;
};

// What all outputs hold together.
extern size_t output_memory_bytes;

void output_append(struct output *output, uint8_t source, const uint8_t *bytes, size_t size);

// Drops the oldest chunk, unless it reaches past `keep_from`. Says whether it did.
bool output_drop_oldest(struct output *output, uint64_t keep_from);

// The chunk that holds `offset`, or NULL past the end. `offset` is not before the start.
const struct chunk *output_find(const struct output *output, uint64_t offset);
