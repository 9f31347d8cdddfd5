// Copies several layers into one. Hard links to the originals would show in sandboxes, as link counts.
#include <stdlib.h>
#include <unistd.h>

#include "layers.h"

static void merge_folder(const struct stack *merged, const struct stack *beneath, int to) {
  struct names names = {0};
  add_stack_names(&names, merged);
  sort_names(&names);
  for (size_t i = 0; i < names.count; i++) {
    const char *name = names.names[i];
    struct found entry = look_up(merged, name);
    enter(name);
    if (!is_visible(entry)) {
      // Overlayfs would list a whiteout in a folder that has no other beneath it.
      if (is_visible(look_up(beneath, name))) write_whiteout(to, name);
    } else if (S_ISDIR(entry.status.st_mode)) {
      struct stack child, child_beneath = {0};
      bool opaque = descend(merged, name, &child);
      if (!opaque) descend(beneath, name, &child_beneath);
      int copy = begin_folder(to, name);
      merge_folder(&child, &child_beneath, copy);
      finish_folder(child.parts[0].folder, copy, opaque);
      close_stack(&child);
      close_stack(&child_beneath);
    } else {
      copy_entry(entry.in->folder, to, name, &entry.status);
    }
    leave();
  }
  free_names(&names);
}

void merge(char **args, int count) {
  int merged_count = atoi(args[2]);
  struct stack beneath = open_stack(args + 3 + merged_count, count - 3 - merged_count);
  struct stack merged = open_stack(args + 3, merged_count);
  merge_folder(&merged, &beneath, create_layer(args[0], strtoull(args[1], NULL, 10)));
  report_layer();
}
