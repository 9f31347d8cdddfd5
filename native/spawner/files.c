// Steps that make files, and descriptors for the runtime to inherit.
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "steps.h"

void write_text(const char *path, int flags, const char *text) {
  int fd = must(open(path, O_WRONLY | O_CLOEXEC | flags, 0644), "open");
  for (size_t done = 0, size = strlen(text); done < size;) {
    done += must(write(fd, text + done, size - done), "write");
  }
  close(fd);
}

void step_mkdir(char **args) {
  must(mkdir(args[0], number(args[1])), "create");
}

void step_ensure_folder(char **args) {
  if (mkdir(args[0], number(args[1])) < 0 && errno != EEXIST) fail("create");
  close(must(open(args[0], O_PATH | O_DIRECTORY | O_NOFOLLOW), "check"));
}

int find_inside(int root, const char *path, unsigned long long rules) {
  struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | rules};
  return syscall(SYS_openat2, root, path, &how, sizeof how);
}

// A link that leads nowhere now may lead into /dev or /proc once those are mounted.
void step_require_plain(char **args) {
  int root = must(open(args[1], O_PATH | O_CLOEXEC), "open the root"), file = find_inside(root, args[0], RESOLVE_NO_SYMLINKS);
  if (file >= 0 || errno != ENOENT) {
    struct stat status;
    if (file < 0) file = must(find_inside(root, args[0], 0), "follow");
    must(fstat(file, &status), "inspect");
    errno = EINVAL;
    if (!S_ISREG(status.st_mode)) fail("it is no regular file");
    close(file);
  }
  close(root);
}

void step_sync(char **args) {
  int fd = must(open(args[0], O_RDONLY | O_CLOEXEC), "open");
  must(fsync(fd), "write to disk");
  close(fd);
}

void step_sync_file_system(char **args) {
  int fd = must(open(args[0], O_RDONLY | O_CLOEXEC), "open");
  must(syncfs(fd), "write to disk");
  close(fd);
}

void step_write(char **args) {
  write_text(args[0], 0, args[1]);
}

void step_create(char **args) {
  write_text(args[0], O_CREAT | O_EXCL, args[1]);
}

static void renumber(int fd, int wanted) {
  if (fd == wanted) return;
  must(dup2(fd, wanted), "renumber");
  close(fd);
}

void step_open(char **args) {
  int flags = strcmp(args[1], "write") == 0 ? O_WRONLY : strcmp(args[1], "both") == 0 ? O_RDWR : O_RDONLY;
  if (strcmp(args[1], "log") == 0) flags = O_RDWR | O_NONBLOCK;
  renumber(must(open(args[0], flags), "open"), number(args[2]));
}

void step_make_pipe(char **args) {
  // A process that is dying may still hold the last one.
  unlink(args[0]);
  must(mkfifo(args[0], 0600), "create");
  step_chown(args);
}

void step_chown(char **args) {
  must(lchown(args[0], number(args[1]), number(args[1])), "give it its owner");
}

void step_make_sparse(char **args) {
  int fd = must(open(args[0], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644), "create");
  must(ftruncate(fd, number(args[1])), "size");
  close(fd);
}

void step_duplicate(char **args) {
  must(dup2(number(args[0]), number(args[1])), "duplicate");
}

void step_listen(char **args) {
  // A socket's address holds 107 bytes, so it is bound by a relative name. That also hides the host's path.
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", args[1]);
  must(chdir(args[0]), "enter");
  int fd = must(socket(AF_UNIX, SOCK_STREAM, 0), "make a socket");
  must(bind(fd, (struct sockaddr *)&address, sizeof address), "bind");
  must(listen(fd, 4), "listen");
  must(chdir("/"), "leave");
  renumber(fd, number(args[2]));
}

void step_link(char **args) {
  must(symlink(args[1], args[0]), "link");
}
