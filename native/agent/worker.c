#include "worker.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

static void send_message(uint8_t type, const void *head, size_t head_size, const void *body, size_t body_size) {
  struct iovec parts[] = {{&type, 1}, {(void *)head, head_size}, {(void *)body, body_size}};
  if (sendmsg(AGENT_FD, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 3}, MSG_NOSIGNAL) < 0) _exit(1);
}

enum frame_type worker_receive(struct reader *payload) {
  static uint8_t message[1 + CHUNK_BYTES];
  ssize_t size = recv(AGENT_FD, message, sizeof message, 0);
  if (size <= 0) _exit(1);
  *payload = (struct reader){.at = message + 1, .left = size - 1};
  return message[0];
}

void worker_emit(const void *bytes, size_t size) {
  send_message(FRAME_DATA, NULL, 0, bytes, size);
}

void worker_finish(const struct buffer *result) {
  uint32_t status = 0;
  send_message(FRAME_END, &status, sizeof status, result ? result->bytes : NULL, result ? result->size : 0);
  _exit(0);
}

void worker_fail(uint32_t status) {
  send_message(FRAME_END, &status, sizeof status, NULL, 0);
  _exit(1);
}

long or_fail(long result) {
  if (result < 0) worker_fail(errno);
  return result;
}

// When memory runs out in the sandbox or on the host, the kernel should pick work, never an agent or the server.
static void volunteer_for_oom_kill(void) {
  int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  or_fail(write(or_fail(fd), "500", 3));
  close(fd);
}

void worker_main(void) {
  static void (*const handlers[])(const struct user *, struct reader *) = {
      [OP_SPAWN] = serve_spawn,
      [OP_SUPERVISE] = serve_supervise,
      [OP_STAT] = serve_stat,
      [OP_LIST_FOLDER] = serve_list_folder,
      [OP_MAKE_FOLDER] = serve_make_folder,
      [OP_MOVE] = serve_move,
      [OP_REMOVE] = serve_remove,
      [OP_READ] = serve_read,
      [OP_WRITE] = serve_write,
      [OP_WATCH] = serve_watch,
      [OP_VOLUME_STAT] = serve_volume_stat,
      [OP_VOLUME_LIST] = serve_volume_list,
      [OP_VOLUME_MAKE_FOLDER] = serve_volume_make_folder,
      [OP_VOLUME_CHANGE] = serve_volume_change,
      [OP_VOLUME_REMOVE] = serve_volume_remove,
      [OP_VOLUME_READ] = serve_read,
      [OP_VOLUME_WRITE] = serve_volume_write,
  };
  or_fail(fcntl(AGENT_FD, F_SETFD, FD_CLOEXEC));
  volunteer_for_oom_kill();

  struct buffer whole = {0};
  struct reader part;
  do {
    worker_receive(&part);
    put_raw(&whole, part.at, part.left);
  } while (part.left == CHUNK_BYTES);

  // The agent has checked the operation.
  struct reader request = {.at = whole.bytes, .left = whole.size};
  uint8_t operation = take_u8(&request);
  struct user user = operation >= OP_VOLUME_STAT ? enter_volume(&request) : take_user(&request);
  handlers[operation](&user, &request);
  _exit(1);
}
