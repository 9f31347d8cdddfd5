// The steps that a plan is made of. Each runs in the plan's own process, and ends that process if it fails.
// `src/lanes/steps.ts` documents their arguments.
#pragma once

#include <stdint.h>

#include <stddef.h>

// Runs the NUL-separated steps in `plan`. Each is a name, a count, and that many arguments.
_Noreturn void run_plan(char *plan, size_t size);

// Names the current step, the action that failed and errno, then exits.
_Noreturn void fail(const char *action);

// Returns `result`, or fails if it is negative.
long must(long result, const char *action);

unsigned long number(const char *text);
// Opens `path` as it would be found from inside `root`, with O_PATH and these rules of openat2's.
int find_inside(int root, const char *path, unsigned long long rules);
void write_text(const char *path, int flags, const char *text);

// Forgoes the kernel's habit of dropping capabilities when the uid changes.
void keep_capabilities(int keep);

// Makes files under this id, since the host's root has none on an idmapped mount. 0 goes back.
void act_as(unsigned id);
void move_mount_onto(const char *source, int folder);

void step_mkdir(char **args);
void step_require_plain(char **args);
void step_ensure_folder(char **args);
void step_sync(char **args);
void step_sync_file_system(char **args);
void step_write(char **args);
void step_create(char **args);
void step_open(char **args);
void step_make_pipe(char **args);
void step_make_sparse(char **args);
void step_chown(char **args);
void step_duplicate(char **args);
void step_link(char **args);
void step_listen(char **args);

// Fails with ENOSPC unless the disk that `fd` is on has this much free.
void require_room(int fd, uint64_t bytes);
void step_copy_sparse(char **args);
void step_mount_image(char **args);
void step_mount_used_image(char **args);

void step_private_mounts(char **args);
void step_mount_tmpfs(char **args);
void step_mount_overlay(char **args);
void step_bind_file(char **args);
void step_cover(char **args);
void step_bind_folder(char **args);
void step_cover_inside(char **args);
void step_bind_idmapped(char **args);
void step_make_read_only(char **args);
void step_confine(char **args);
void step_move_inside(char **args);

void step_mount_fuse(char **args);
void step_serve_fuse(char **args);
void step_await_fuse(char **args);

// Hands a daemon the device that `serve-fuse` left it, over the socket whose number is `link`. Gives an exit status.
int stand_in_for_fusermount(const char *link);

void step_namespaces(char **args);
void step_capture(char **args);

void step_save_memory(char **args);

// Leaves the host's control port as stdin and stdout.
void set_up_guest(void);
_Noreturn void power_off(void);
void step_await_device(char **args);
void step_add_partition(char **args);
void step_mount(char **args);
void step_bind_if_there(char **args);
void step_own_cgroups(char **args);
void step_change_root(char **args);
void step_become_first(char **args);
void step_end_thrashing(char **args);
void step_await_text(char **args);
void step_sync_all(char **args);
void step_set_clock(char **args);
void step_reseed(char **args);

void step_enter_for_gvisor(char **args);

void step_remove_cgroup(char **args);
void step_remove(char **args);
