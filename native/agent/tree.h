#pragma once

#include <sys/types.h>

// Signals the session that `leader` began, and every descendant of its members.
void signal_tree(pid_t leader, int signal);
