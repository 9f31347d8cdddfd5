// The step that mounts a volume inside a sandbox's root.
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "steps.h"

// The sandbox wrote this tree, so a link anywhere on the way is refused. New folders take their parent's owner.
static int reach(int parent, const char *name) {
  struct stat status;
  must(fstat(parent, &status), "inspect a folder");
  if (mkdirat(parent, name, 0755) == 0) {
    must(fchownat(parent, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW), "give a folder its owner");
  } else if (errno != EEXIST) {
    fail("make a folder");
  }
  int folder = must(openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), "reach the mount point");
  close(parent);
  return folder;
}

void step_move_inside(char **args) {
  act_as(number(args[3]));
  int folder = must(open(args[2], O_PATH | O_DIRECTORY | O_CLOEXEC), "open the root");
  for (char *name = strtok(strdupa(args[0]), "/"); name; name = strtok(NULL, "/")) folder = reach(folder, name);
  act_as(0);
  move_mount_onto(args[1], folder);
  close(folder);
}
