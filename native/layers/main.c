// The layer tool: reads folders that sandboxes wrote, as overlayfs lays them out, and follows no link in them.
// Nothing may write to those folders while it runs. Layers are listed top first.
//
//   layers capture NEW_LAYER RESERVE_BYTES UPPER NEW_INDEX [LAST_INDEX]
//     Copies what has changed in UPPER since LAST_INDEX was written, or else all of it.
//   layers merge NEW_LAYER RESERVE_BYTES COUNT LAYER...
//     Copies the first COUNT layers into one that has the same effect on the rest.
//   layers compare OUTPUT MAX_CHANGES COUNT LAYER...
//     Lists how the stack of the first COUNT layers differs from the stack of the rest.
//   layers adopt LAYER RESERVE_BYTES
//     Turns an unpacked OCI layer into one that overlayfs can mount, in place.
//   layers sockets UPPER NEW_FOLDER LIST
//     Makes a whiteout in NEW_FOLDER for each socket in UPPER, and lists their paths.
#include <err.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "layers.h"

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    int min_arguments;
    void (*run)(char **args, int count);
  } commands[] = {{"capture", 4, capture}, {"merge", 4, merge}, {"compare", 4, compare}, {"adopt", 2, adopt},
                  {"sockets", 3, sockets}};
  // Sent when another process opens a file on which we hold a lease.
  signal(SIGIO, SIG_IGN);
  // A sandbox chooses how many names there are and how long they are, and no cgroup limits us.
  setrlimit(RLIMIT_DATA, &(struct rlimit){MAX_MEMORY_BYTES, MAX_MEMORY_BYTES});
  for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
    if (argc < 2 + commands[i].min_arguments || strcmp(argv[1], commands[i].name) != 0) continue;
    commands[i].run(argv + 2, argc - 2);
    return 0;
  }
  errx(2, "usage: layers capture|merge|compare|adopt|sockets ARGUMENTS");
}
