// tar leaves sockets out, and what they replaced would come back. This gives it a whiteout to pack for each.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "layers.h"

static FILE *list;

// `marks` is the folder at the same place in the tree of whiteouts. Returns whether it now holds any.
static bool mark_sockets(int folder, int marks) {
  struct names names = {0};
  bool has_any = false, may_hide = has_folder_beneath(folder);
  add_names(&names, folder);
  for (size_t i = 0; i < names.count; i++) {
    const char *name = names.names[i];
    struct stat status;
    enter(name);
    must(fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW));
    if (S_ISSOCK(status.st_mode) && may_hide) {
      must(mknodat(marks, name, S_IFCHR, 0));
      must(fprintf(list, ".%s%c", place, '\0'));
      has_any = true;
    } else if (S_ISDIR(status.st_mode)) {
      must(mkdirat(marks, name, 0700));
      int inner = open_folder(folder, name), inner_marks = open_folder(marks, name);
      if (mark_sockets(inner, inner_marks)) has_any = true;
      else must(unlinkat(marks, name, AT_REMOVEDIR));
      close(inner);
      close(inner_marks);
    }
    leave();
  }
  free_names(&names);
  return has_any;
}

void sockets(char **args, int count) {
  (void)count;
  if (!(list = fopen(args[2], "w"))) fail("failed");
  must(mkdir(args[1], 0700));
  mark_sockets(open_folder(AT_FDCWD, args[0]), open_folder(AT_FDCWD, args[1]));
  must(fclose(list));
}
