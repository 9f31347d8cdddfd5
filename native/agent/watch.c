// Reports changes in a folder. The first message, an empty one, says that the watch is live.
#include <dirent.h>
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker.h"

enum { EVENTS = IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_DELETE_SELF | IN_MOVE_SELF | IN_ONLYDIR };

struct folder {
  int watch;
  // Relative to the root, and empty or ending in a slash. NULL once the folder has moved away.
  char *prefix;
};

static int notifier, root_watch;
static char *root;
static bool recursive, with_entries;
static void *folders;

static int compare_folders(const void *a, const void *b) {
  return ((const struct folder *)a)->watch - ((const struct folder *)b)->watch;
}

static struct folder *find_folder(int watch) {
  struct folder **found = tfind(&(struct folder){.watch = watch}, &folders, compare_folders);
  return found ? *found : NULL;
}

static void report(enum change change, const char *name) {
  static struct buffer message;
  message.size = 0;
  put_u8(&message, change);
  put_string(&message, name);
  if (with_entries && change != CHANGE_REMOVE && change != CHANGE_RENAME) {
    char *path = format("%s/%s", root, name);
    put_entry(&message, path);
    free(path);
  }
  worker_emit(message.bytes, message.size);
}

static void watch_folder(const char *name, bool is_new);

// What appeared in a new folder before its watch began would otherwise go unreported.
static void visit_children(const char *path, const char *prefix, bool is_new) {
  struct dirent **children;
  int count = scandir(path, &children, NULL, NULL);
  for (int i = 0; i < count; i++) {
    const struct dirent *child = children[i];
    if (strcmp(child->d_name, ".") != 0 && strcmp(child->d_name, "..") != 0) {
      char *name = format("%s%s", prefix, child->d_name);
      if (is_new) report(CHANGE_CREATE, name);
      if (child->d_type == DT_DIR) watch_folder(name, is_new);
      else if (is_new && child->d_type == DT_REG) report(CHANGE_WRITE, name);
      free(name);
    }
    free(children[i]);
  }
  if (count >= 0) free(children);
}

static void watch_folder(const char *name, bool is_new) {
  bool is_root = !name[0];
  char *path = format("%s/%s", root, name);
  int watch = inotify_add_watch(notifier, path, EVENTS | (is_root ? 0 : IN_DONT_FOLLOW));
  if (watch < 0 && errno == ENOSPC) worker_fail(EMFILE);
  if (is_root) root_watch = or_fail(watch);
  if (watch >= 0) {
    struct folder *folder = find_folder(watch);
    if (!folder) {
      folder = allocate(sizeof *folder);
      folder->watch = watch;
      if (!tsearch(folder, &folders, compare_folders)) worker_fail(ENOMEM);
    }
    char *prefix = format("%s%s", name, is_root ? "" : "/");
    free(folder->prefix);
    folder->prefix = format("%s", prefix);
    if (recursive) visit_children(path, prefix, is_new);
    free(prefix);
  }
  free(path);
}

static void mute_if_under(const void *node, VISIT order, void *prefix) {
  struct folder *folder = *(struct folder *const *)node;
  if (order != postorder && order != leaf) return;
  if (!folder->prefix || strncmp(folder->prefix, prefix, strlen(prefix)) != 0) return;
  free(folder->prefix);
  folder->prefix = NULL;
  inotify_rm_watch(notifier, folder->watch);
}

static void handle_change(const struct inotify_event *event, const char *name) {
  uint32_t mask = event->mask;
  if (mask & (IN_CREATE | IN_MOVED_TO)) report(CHANGE_CREATE, name);
  if (mask & IN_MODIFY) report(CHANGE_WRITE, name);
  if (mask & IN_DELETE) report(CHANGE_REMOVE, name);
  if (mask & IN_MOVED_FROM) report(CHANGE_RENAME, name);
  if (mask & IN_ATTRIB) report(CHANGE_CHMOD, name);
  if (!recursive || !(mask & IN_ISDIR)) return;
  if (mask & (IN_CREATE | IN_MOVED_TO)) watch_folder(name, mask & IN_CREATE);
  if (mask & IN_MOVED_FROM) {
    char *prefix = format("%s/", name);
    twalk_r(folders, mute_if_under, prefix);
    free(prefix);
  }
}

static void handle_event(const struct inotify_event *event) {
  if (event->mask & IN_Q_OVERFLOW) worker_fail(ENOBUFS);
  if (event->wd == root_watch && event->mask & IN_DELETE_SELF) report(CHANGE_REMOVE, ".");
  if (event->wd == root_watch && event->mask & IN_MOVE_SELF) {
    // Paths would now lead to the wrong files.
    report(CHANGE_RENAME, ".");
    worker_fail(ENOENT);
  }
  struct folder *folder = find_folder(event->wd);
  if (!folder) return;
  if (event->mask & IN_IGNORED) {
    tdelete(folder, &folders, compare_folders);
    free(folder->prefix);
    free(folder);
  } else if (folder->prefix && event->len > 0) {
    char *name = format("%s%s", folder->prefix, event->name);
    handle_change(event, name);
    free(name);
  }
}

void serve_watch(const struct user *user, struct reader *request) {
  static _Alignas(struct inotify_event) char events[16 * 1024];
  root = take_path(request, user);
  recursive = take_u8(request);
  with_entries = take_u8(request);
  notifier = or_fail(inotify_init1(0));
  watch_folder("", false);
  worker_emit(NULL, 0);
  for (;;) {
    char *end = events + or_fail(read(notifier, events, sizeof events));
    for (char *at = events; at < end;) {
      const struct inotify_event *event = (const struct inotify_event *)at;
      handle_event(event);
      at += sizeof *event + event->len;
    }
  }
}
