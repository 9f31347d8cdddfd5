// Reading and writing a payload's fields: little-endian numbers, and strings as a u32 size and the bytes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Reading past the end yields zeroes and sets `failed`, so callers check once, after the last field.
struct reader {
  const uint8_t *at;
  size_t left;
  bool failed;
};

uint8_t take_u8(struct reader *from);
uint32_t take_u32(struct reader *from);
uint64_t take_u64(struct reader *from);
struct reader take_bytes(struct reader *from);
// A copy for the caller to free.
char *take_string(struct reader *from);

struct buffer {
  uint8_t *bytes;
  size_t size, capacity;
};

void put_raw(struct buffer *to, const void *bytes, size_t size);
void put_u8(struct buffer *to, uint8_t value);
void put_u32(struct buffer *to, uint32_t value);
void put_u64(struct buffer *to, uint64_t value);
void put_bytes(struct buffer *to, const void *bytes, size_t size);
void put_string(struct buffer *to, const char *text);
void buffer_free(struct buffer *buffer);

// These exit when memory runs out.
void *allocate(size_t size);
void *reallocate(void *block, size_t size);
char *format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
