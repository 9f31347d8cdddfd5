// What the agent does for itself in gVisor, whose kernel the host cannot set up from outside.
#pragma once

#include <sys/types.h>

// Takes the line from descriptors 0 and 1 and its bell from 2, and limits the work to `processes`.
// Returns the arguments that tell where it has left everything.
char **gvisor_prepare(const char *processes);

// Call when the bell rings. The host rings it before it restores a sandbox, so this is among the first things to run.
void gvisor_renew_if_restored(void);

// Sends SIGWINCH to the terminal's session, as Linux would have to its foreground. Does nothing outside gVisor.
void gvisor_announce_resize(pid_t session);
