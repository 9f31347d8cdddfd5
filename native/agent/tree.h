#pragma once

#include <stdbool.h>
#include <sys/types.h>

// False if the process has gone.
bool read_kin(pid_t pid, pid_t *parent, pid_t *session);

// Signals the session that `leader` began, and every descendant of its members.
void signal_tree(pid_t leader, int signal);
