#include "output.h"

#include <stdlib.h>
#include <string.h>

#include "protocol.h"

size_t output_memory_bytes;

static void count_memory(struct output *output, ptrdiff_t change) {
  output->memory_bytes += change;
  output_memory_bytes += change;
}

void output_append(struct output *output, uint8_t source, const uint8_t *bytes, size_t size) {
  struct chunk *chunk = output->last;
  if (!chunk || chunk->source != source || chunk->size + size > CHUNK_BYTES) {
    chunk = allocate(sizeof *chunk);
    *chunk = (struct chunk){.previous = output->last, .offset = output->end, .source = source};
    *(output->last ? &output->last->next : &output->first) = chunk;
    output->last = chunk;
    count_memory(output, sizeof *chunk);
  }
  chunk->bytes = reallocate(chunk->bytes, chunk->size + size);
  memcpy(chunk->bytes + chunk->size, bytes, size);
  chunk->size += size;
  output->end += size;
  count_memory(output, size);
}

bool output_drop_oldest(struct output *output, uint64_t keep_from) {
  struct chunk *chunk = output->first;
  if (!chunk || chunk->offset + chunk->size > keep_from) return false;
  output->first = chunk->next;
  *(chunk->next ? &chunk->next->previous : &output->last) = NULL;
  output->start += chunk->size;
  count_memory(output, -(ptrdiff_t)(sizeof *chunk + chunk->size));
  free(chunk->bytes);
  free(chunk);
  return true;
}

const struct chunk *output_find(const struct output *output, uint64_t offset) {
  if (offset >= output->end) return NULL;
  const struct chunk *chunk = output->last;
  while (chunk->offset > offset) chunk = chunk->previous;
  return chunk;
}
