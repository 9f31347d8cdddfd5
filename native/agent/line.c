#include "line.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loop.h"

// The second is the most that a serial port takes in one write, and each write is a trip out of the VM.
enum { NONCE_BYTES = 16, WRITE_BYTES = 32 * 1024, RECHECK_MS = 1000 };

static int bell, input, output;
static int64_t give_up_at_ms = INT64_MAX;
static uint8_t nonce[NONCE_BYTES];
// While we discard, the last bytes that came. They may be the start of the nonce.
static uint8_t tail[NONCE_BYTES];
static bool is_discarding;

void line_start(int bell_fd, int line_fd) {
  bell = bell_fd;
  input = line_fd;
  output = line_fd + 1;
  fcntl(input, F_SETFL, O_NONBLOCK);
  fcntl(output, F_SETFL, O_NONBLOCK);
}

static bool write_all(const uint8_t *bytes, size_t size) {
  while (size > 0) {
    ssize_t count = write(output, bytes, size);
    if (count < 0 && errno != EAGAIN) return false;
    if (count > 0) {
      bytes += count;
      size -= count;
      continue;
    }
    struct pollfd waits[] = {{.fd = output, .events = POLLOUT}, {.fd = bell, .events = POLLIN}};
    if (poll(waits, 2, RECHECK_MS) > 0 && waits[1].revents & POLLIN) return false;
    line_exit_if_abandoned();
  }
  return true;
}

bool line_send(const struct iovec *parts, int count) {
  static uint8_t gathered[WRITE_BYTES];
  size_t size = 0;
  for (const struct iovec *part = parts; part < parts + count; part++) {
    if (size + part->iov_len > sizeof gathered) {
      if (!write_all(gathered, size) || !write_all(part->iov_base, part->iov_len)) return false;
      size = 0;
    } else if (part->iov_len > 0) {
      memcpy(gathered + size, part->iov_base, part->iov_len);
      size += part->iov_len;
    }
  }
  return write_all(gathered, size);
}

int line_answer(void) {
  // Only the last ring counts.
  while (read(bell, nonce, sizeof nonce) > 0) continue;
  is_discarding = true;
  memset(tail, 0, sizeof tail);
  return write_all(nonce, sizeof nonce) ? input : -1;
}

// Returns how many bytes follow the nonce, which it moves to the start.
static size_t discard(uint8_t *bytes, size_t size) {
  for (size_t seen = 1; seen <= size; seen++) {
    memmove(tail, tail + 1, sizeof tail - 1);
    tail[sizeof tail - 1] = bytes[seen - 1];
    if (memcmp(tail, nonce, sizeof nonce) != 0) continue;
    is_discarding = false;
    memmove(bytes, bytes + seen, size - seen);
    return size - seen;
  }
  return 0;
}

ssize_t line_receive(uint8_t *into, size_t size) {
  size_t total = 0;
  // A serial port gives a page at a time.
  for (ssize_t count; total < size && (count = read(input, into + total, size - total)) > 0;) {
    total += is_discarding ? discard(into, count) : (size_t)count;
  }
  errno = EAGAIN;
  return total > 0 ? (ssize_t)total : -1;
}

void line_give_up_at(int64_t time_ms) {
  give_up_at_ms = time_ms;
}

void line_exit_if_abandoned(void) {
  if (now_ms() >= give_up_at_ms) exit(0);
  loop_wake_at(give_up_at_ms);
}
