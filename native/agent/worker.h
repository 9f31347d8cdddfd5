// The inside of a worker. It serves one request and exits, so it frees nothing that does not pile up.
#pragma once

#include <sys/ioctl.h>
#include <sys/types.h>

#include "bytes.h"
#include "protocol.h"

enum { AGENT_FD = 3 };

#define WORKER_NAME "glovebox-worker"

_Noreturn void worker_main(void);

// Waits for the agent's next message. `payload` is valid until the next call.
enum frame_type worker_receive(struct reader *payload);
void worker_emit(const void *bytes, size_t size);
_Noreturn void worker_finish(const struct buffer *result);
_Noreturn void worker_fail(uint32_t status);

// Returns `result`, or fails with errno if it is negative.
long or_fail(long result);

// users.c
struct user {
  char *name, *home;
  uid_t uid;
  gid_t gid;
};

struct user take_user(struct reader *request);
// Makes the path absolute: a relative one starts at the user's home.
char *take_path(struct reader *request, const struct user *user);
void become_user(const struct user *user);
// These fall back to the number. The text is valid until the next call.
const char *user_name(uid_t uid);
const char *group_name(gid_t gid);

// entries.c
#define METADATA_PREFIX "user.e2b."
// Describes a file. Sets errno and returns false if there is none.
bool put_entry(struct buffer *to, const char *path);
typedef bool describer(struct buffer *to, const char *path);
_Noreturn void finish_with_listing(const char *folder, uint32_t depth, describer *describe);

// folders.c
// As lchown, but does nothing if the file has that owner.
int give_owner(const char *path, uid_t uid, gid_t gid);
void make_parents(char *path, const struct user *owner);
void remove_tree(const char *path);

// transfer.c
// Sets errno and returns false if it fails.
bool write_all(int fd, struct reader data);

// volume.c
// Makes the volume that the request names this worker's root, and returns who owns new files there by default.
struct user enter_volume(struct reader *request);

// launch.c
struct launch {
  uint8_t flags;
  struct winsize size;
  char *folder, **arguments;
};

// A u32 count and that many strings. The list ends with NULL.
char **take_strings(struct reader *request);
// Also sets this process's environment.
struct launch take_launch(const struct user *user, struct reader *request);
void connect_pipes(bool with_stdin);
// Returns only if it fails.
void execute(const struct launch *launch);

// The operations. None returns.
void serve_spawn(const struct user *user, struct reader *request);
void serve_supervise(const struct user *user, struct reader *request);
void serve_stat(const struct user *user, struct reader *request);
void serve_list_folder(const struct user *user, struct reader *request);
void serve_make_folder(const struct user *user, struct reader *request);
void serve_move(const struct user *user, struct reader *request);
void serve_remove(const struct user *user, struct reader *request);
void serve_read(const struct user *user, struct reader *request);
void serve_write(const struct user *user, struct reader *request);
void serve_watch(const struct user *user, struct reader *request);
void serve_volume_stat(const struct user *user, struct reader *request);
void serve_volume_list(const struct user *user, struct reader *request);
void serve_volume_make_folder(const struct user *user, struct reader *request);
void serve_volume_change(const struct user *user, struct reader *request);
void serve_volume_remove(const struct user *user, struct reader *request);
void serve_volume_write(const struct user *user, struct reader *request);
