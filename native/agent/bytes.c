#include "bytes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied to the wire as they are");

static const uint8_t *take(struct reader *from, size_t size) {
  if (size > from->left) {
    from->failed = true;
    from->left = 0;
    return NULL;
  }
  from->at += size;
  from->left -= size;
  return from->at - size;
}

static uint64_t take_number(struct reader *from, size_t size) {
  uint64_t value = 0;
  const uint8_t *bytes = take(from, size);
  if (bytes) memcpy(&value, bytes, size);
  return value;
}

uint8_t take_u8(struct reader *from) {
  return take_number(from, 1);
}

uint32_t take_u32(struct reader *from) {
  return take_number(from, 4);
}

uint64_t take_u64(struct reader *from) {
  return take_number(from, 8);
}

struct reader take_bytes(struct reader *from) {
  size_t size = take_u32(from);
  const uint8_t *bytes = take(from, size);
  return bytes ? (struct reader){.at = bytes, .left = size} : (struct reader){.at = (const uint8_t *)""};
}

char *take_string(struct reader *from) {
  struct reader text = take_bytes(from);
  return memcpy(allocate(text.left + 1), text.at, text.left);
}

void put_raw(struct buffer *to, const void *bytes, size_t size) {
  if (size == 0) return;
  if (to->size + size > to->capacity) {
    to->capacity = to->size + size + to->capacity / 2 + 32;
    to->bytes = reallocate(to->bytes, to->capacity);
  }
  memcpy(to->bytes + to->size, bytes, size);
  to->size += size;
}

void put_u8(struct buffer *to, uint8_t value) {
  put_raw(to, &value, sizeof value);
}

void put_u32(struct buffer *to, uint32_t value) {
  put_raw(to, &value, sizeof value);
}

void put_u64(struct buffer *to, uint64_t value) {
  put_raw(to, &value, sizeof value);
}

void put_bytes(struct buffer *to, const void *bytes, size_t size) {
  put_u32(to, size);
  put_raw(to, bytes, size);
}

void put_string(struct buffer *to, const char *text) {
  put_bytes(to, text, strlen(text));
}

void buffer_free(struct buffer *buffer) {
  free(buffer->bytes);
  *buffer = (struct buffer){0};
}

void *allocate(size_t size) {
  void *block = calloc(1, size);
  if (!block) abort();
  return block;
}

void *reallocate(void *block, size_t size) {
  block = realloc(block, size);
  if (!block) abort();
  return block;
}

char *format(const char *pattern, ...) {
  char *text;
  va_list values;
  va_start(values, pattern);
  if (vasprintf(&text, pattern, values) < 0) abort();
  va_end(values);
  return text;
}
